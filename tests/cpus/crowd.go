// Goroutines on every CPU that share a map, channels and the heap, while the collector stops them all.
package main

import (
	"fmt"
	"os/exec"
	"runtime"
	"sync"
	"sync/atomic"
)

func main() {
	var stop atomic.Bool
	// The collector can stop this loop only with a signal to another CPU.
	go func() {
		for !stop.Load() {
		}
	}()
	var lock sync.Mutex
	var group sync.WaitGroup
	counts, blocks := map[int]int{}, make(chan []byte, 4)
	for worker := 0; worker < 16; worker++ {
		group.Add(1)
		go func(worker int) {
			defer group.Done()
			for step := 0; step < 500; step++ {
				lock.Lock()
				counts[step%10] += worker
				lock.Unlock()
				blocks <- make([]byte, step*10)
			}
			runtime.GC()
			echoed, _ := exec.Command("echo", "child").Output()
			blocks <- echoed
		}(worker)
	}
	go func() { group.Wait(); close(blocks) }()
	bytes := 0
	for block := range blocks {
		bytes += len(block)
	}
	stop.Store(true)
	fmt.Println(runtime.NumCPU(), counts[7], bytes)
}
