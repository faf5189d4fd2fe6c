// Go calls C, which calls Go. Then a fault is turned into a panic, whose deferred call is slow.
package main

// void in_c(void);
import "C"

var sink int
var nowhere *int

//go:noinline
func spin() {
	for i := 0; i < 60000000; i++ {
		sink += i
	}
}

//export calledBack
func calledBack() { spin() }

//go:noinline
func fault() { *nowhere = 1 }

func main() {
	C.in_c()
	defer func() {
		spin()
		recover()
	}()
	fault()
}
