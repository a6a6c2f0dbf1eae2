// An HTTP server on a unix socket. A request for /slow keeps a thread busy.
package main

import (
	"net"
	"net/http"
	"time"
)

//go:noinline
func rebuildIndex() {
	for end := time.Now().Add(150 * time.Millisecond); time.Now().Before(end); {
	}
}

func main() {
	listener, _ := net.Listen("unix", "socket")
	http.Serve(listener, http.HandlerFunc(func(response http.ResponseWriter, request *http.Request) {
		if request.URL.Path == "/slow" {
			rebuildIndex()
		}
		response.Write([]byte("ok\n"))
	}))
}
