// Makes work.go a cgo program, which computes in C as it starts.
package main

// __attribute__((noinline)) void in_c(void) { for (volatile int i = 0; i < 50000000; i++) {} }
import "C"

func init() { C.in_c() }
