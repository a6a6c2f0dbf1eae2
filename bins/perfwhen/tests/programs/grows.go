// Makes 100 calls of each function. The stack grows, and so moves, inside them.
package main

import (
	"syscall"
	"time"
)

//go:noinline
func descend(depth int) int {
	var room [64]int
	if depth > 0 {
		room[depth%64] = descend(depth - 1)
	}
	return room[depth%64] + 1
}

//go:noinline
func handle(request int) int {
	switch request {
	case 20:
		syscall.Nanosleep(&syscall.Timespec{Nsec: 60e6}, nil)
	case 40:
		time.Sleep(120 * time.Millisecond)
	}
	return descend(request * 20)
}

func main() {
	done := make(chan int)
	for request := 0; request < 100; request++ {
		go func(request int) { done <- handle(request) }(request)
		<-done
	}
}
