// Goroutines make system calls while the runtime preempts them by signals, walks their stacks and
// profiles them.
package main

import (
	"fmt"
	"io"
	"os"
	"runtime"
	"runtime/pprof"
	"sync"
	"sync/atomic"
	"syscall"
)

func main() {
	runtime.GOMAXPROCS(4)
	if err := pprof.StartCPUProfile(io.Discard); err != nil {
		panic(err)
	}
	var right atomic.Int64
	var group sync.WaitGroup
	parent := os.Getppid()
	for range [8]struct{}{} {
		group.Add(1)
		go func() {
			defer group.Done()
			reader, writer, _ := os.Pipe()
			for i := 0; i < 20000; i++ {
				sent, got := []byte{byte(i)}, make([]byte, 1)
				writer.Write(sent)
				reader.Read(got)
				if got[0] == sent[0] && syscall.Getppid() == parent {
					right.Add(1)
				}
				if i%2000 == 0 {
					runtime.GC()
				}
			}
		}()
	}
	group.Wait()
	pprof.StopCPUProfile()
	fmt.Println(right.Load())
}
