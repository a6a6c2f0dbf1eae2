// usage: work compute|clock|block|allocate. Does that in a goroutine, under outer and an inlined middle.
package main

import (
	"os"
	"runtime"
	"syscall"
	"time"
)

var sink int
var kept [][]byte

//go:noinline
func grind() (sum int) {
	for i := 0; i < 2e5; i++ {
		sum = (sum*31 + i) % 1000003
	}
	return
}

//go:noinline
func inner(mode string) {
	switch mode {
	case "clock":
		sink += time.Now().Nanosecond()
	case "block":
		syscall.Nanosleep(&syscall.Timespec{Nsec: 1e6}, nil)
	case "allocate":
		kept = append(kept[len(kept)/999*999:], make([]byte, 40000))
		runtime.Gosched()
	default:
		sink += grind() // grinds
	}
}

func middle(mode string) {
	inner(mode) // calls inner
}

//go:noinline
func outer(mode string, done chan bool) {
	for round := map[string]int{"clock": 4e6, "allocate": 4e4, "compute": 200, "block": 100}[mode]; round > 0; round-- {
		middle(mode) // calls middle
	}
	done <- true
}

func main() {
	done := make(chan bool)
	go outer(os.Args[1], done)
	<-done
}
