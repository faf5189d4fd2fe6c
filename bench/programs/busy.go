// Goroutines that grow their stacks, allocate, read the clock, are preempted and pass messages.
package main

import (
	"crypto/sha256"
	"fmt"
	"os"
	"strconv"
	"time"
)

type node struct{ left, right *node }

func build(depth int) *node {
	if depth == 0 {
		return nil
	}
	return &node{build(depth - 1), build(depth - 1)}
}

//go:noinline
func descend(depth int) int {
	var room [16]int
	if depth == 0 {
		return 0
	}
	room[depth%16] = descend(depth - 1)
	return room[3] + 1
}

func mix(x int) int { return (x*x ^ x>>3) % 1009 }

//go:noinline
func spin(count int) (sum int) {
	for i := 0; i < count; i++ {
		sum += mix(i)
	}
	return sum
}

//go:noinline
func readClock(count int) (sum int) {
	for i := 0; i < count; i++ {
		sum += time.Now().Nanosecond() & 1
	}
	return sum
}

func work(results chan<- int) {
	digest := sha256.Sum256(make([]byte, 2<<20))
	build(16)
	results <- descend(10000) + spin(3000000) + readClock(50000) + int(digest[0])
}

func main() {
	rounds, sum := 20, 0
	if len(os.Args) > 1 {
		rounds, _ = strconv.Atoi(os.Args[1])
	}
	results := make(chan int)
	for i := 0; i < rounds; i++ {
		go work(results)
		go work(results)
		go work(results)
		sum += <-results + <-results + <-results
	}
	fmt.Println(sum > 0)
}
