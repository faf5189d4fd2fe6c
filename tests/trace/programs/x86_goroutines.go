// Goroutines whose stacks grow, that move between threads, and that are preempted by signals.
package main

import (
	"fmt"
	"runtime"
	"sync"
)

//go:noinline
func fibonacci(n int) int {
	if n < 2 {
		return n
	}
	return fibonacci(n-1) + fibonacci(n-2)
}

//go:noinline
func descend(depth int) int {
	if depth == 0 {
		runtime.Gosched()
		return fibonacci(24)
	}
	return descend(depth-1) + 1
}

func main() {
	var group sync.WaitGroup
	results := make([]int, 8)
	for i := range results {
		group.Add(1)
		go func(i int) {
			defer group.Done()
			results[i] = descend(1000)
		}(i)
	}
	runtime.GC()
	group.Wait()
	fmt.Println(results)
}
