// Workloads that use stacks and the heap.

package main

import (
	"runtime"
	"sync"
)

const frameWords = 12

func grow(ops int) {
	depths := make(chan int, 1)
	for range ops {
		go func() { depths <- recurse(499, &[frameWords]int{}) }()
		assertEqual(<-depths, 500)
	}
}

// recurse counts its own calls, through an array in each frame that the next one reads.
//
//go:noinline
func recurse(remaining int, caller *[frameWords]int) int {
	var own [frameWords]int
	own[remaining%frameWords] = caller[(remaining+1)%frameWords] + 1
	if remaining > 0 {
		return recurse(remaining-1, &own)
	}
	return own[0]
}

func alloc(ops int) {
	const workers, kept = 4, 256
	fanOut(workers, func(int) {
		blocks := make([][]byte, kept)
		for turn := range ops / workers {
			blocks[turn%kept] = make([]byte, 16<<(turn%7))
		}
	})
}

// park starts and blocks 100,000 goroutines, then reports what each holds after a collection.
func park() {
	const count = 100_000
	var running sync.WaitGroup
	release := make(chan struct{})
	defer close(release)
	stacksBefore, heapBefore := memoryInUse()
	timeOnce("park", count, func() {
		running.Add(count)
		for range count {
			go func() {
				running.Done()
				<-release
			}()
		}
		running.Wait()
	})
	runtime.GC()
	stacks, heap := memoryInUse()
	report("parked_stack", (stacks-stacksBefore)/count, "bytes")
	report("parked_total", (stacks+heap-stacksBefore-heapBefore)/count, "bytes")
}

func memoryInUse() (stacks, heap int) {
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.StackInuse), int(stats.HeapInuse)
}
