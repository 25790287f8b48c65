// What Go's runtime asks of a kernel: preemption by signal, faults as panics, its poller and exec.
package main

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"
	"time"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func dereference(pointer *int) (recovered any) {
	defer func() { recovered = recover() }()
	return *pointer
}

func main() {
	// The collector can stop this loop only with a signal.
	go func() {
		for {
		}
	}()
	time.Sleep(time.Millisecond)
	sizes, total := make(chan int), 0
	for index := 0; index < 1000; index++ {
		go func(size int) { sizes <- len(make([]byte, size)) }(index * 100)
	}
	for index := 0; index < 1000; index++ {
		total += <-sizes
	}
	runtime.GC()
	fmt.Println(total, dereference(nil))

	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGUSR1)
	script := fmt.Sprint("echo served > page; echo child; kill -USR1 ", os.Getpid())
	fmt.Printf("%q %v\n", must(exec.Command("sh", "-c", script).Output()), <-signals)

	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	go http.Serve(listener, http.FileServer(http.Dir(".")))
	response := must(http.Get(fmt.Sprintf("http://%v/page", listener.Addr())))
	fmt.Printf("%s %q\n", response.Status, must(io.ReadAll(response.Body)))

	loopback := must(net.InterfaceByName("lo"))
	fmt.Println(loopback.MTU, must(loopback.Addrs())[0])
}
