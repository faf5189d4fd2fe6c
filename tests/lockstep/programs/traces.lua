-- Loops that LuaJIT compiles, with side exits and calls of libm.
local sum = 0
for round = 1, tonumber(arg[1]) do
    for i = 1, 200 do
        if i % 7 == 0 then sum = sum + math.sin(i) else sum = sum + i * round end
    end
end
assert(sum > 0)
