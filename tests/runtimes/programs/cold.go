// A function whose name ends as a C compiler's cold parts do, with another inlined into it.
package main

import "os"

func twice(n int) int { return n*n + 3 }

//go:noinline
func cold(n int) int { return twice(n) ^ 5 }

func main() { os.Exit(cold(len(os.Args))) }
