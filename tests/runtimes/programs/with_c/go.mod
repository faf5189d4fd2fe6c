module with_c

go 1.19
