-- Loop traces, side traces, recursion, calls into C from traces, callbacks from C, and GC.
local function fib(n) if n < 2 then return n end return fib(n - 1) + fib(n - 2) end
local function waves(count)
  local sum = 0
  for i = 1, count do
    if i % 3 == 0 then sum = sum + math.sin(i) else sum = sum + i % 7 end
  end
  return sum
end
local function sort_keys(count)
  local keys = {}
  for i = 1, count do keys[i] = {key = i * 48271 % 1000003, text = "t" .. i} end
  table.sort(keys, function(a, b) return a.key < b.key end)
  return keys[1].key
end
local sum = 0
for _ = 1, tonumber(arg[1] or 20) do sum = sum + fib(32) + waves(3000000) + sort_keys(20000) end
print(sum)
