// Workloads that start, switch, lock and sleep.

package main

import (
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

func takeTurns(ops int) {
	fanOut(2, func(int) {
		for range ops / 2 {
			runtime.Gosched()
		}
	})
}

func spawn(ops int) {
	const batch = 100
	var group sync.WaitGroup
	var finished atomic.Int64
	for range ops / batch {
		group.Add(batch)
		for range batch {
			go func() {
				finished.Add(1)
				group.Done()
			}()
		}
		group.Wait()
	}
	assertEqual(int(finished.Load()), ops)
}

// Go has no join handle, so a channel carries the result.
func spawnJoin(ops int) {
	answers := make(chan int, 1)
	for round := range ops {
		go func() { answers <- round }()
		assertEqual(<-answers, round)
	}
}

func mutex(ops int) {
	const contenders = 8
	var lock sync.Mutex
	var entries int
	fanOut(contenders, func(int) {
		for range ops / contenders {
			lock.Lock()
			entries++
			runtime.Gosched()
			lock.Unlock()
		}
	})
	assertEqual(entries, ops)
}

func sleep(ops int) {
	const sleepers = 1_000
	fanOut(sleepers, func(index int) {
		nap := time.Duration(1+index%10) * time.Microsecond
		for range ops / sleepers {
			time.Sleep(nap)
		}
	})
}

// lateMedian reports by how much a sleep of 1 ms overruns while every P has a loop that never yields.
func lateMedian() {
	var done atomic.Bool
	defer done.Store(true)
	for range runtime.GOMAXPROCS(0) {
		go func() {
			for !done.Load() {
			}
		}()
	}
	var overruns []int
	for range 21 {
		slept := duration(func() { time.Sleep(time.Millisecond) })
		overruns = append(overruns, int(slept-time.Millisecond))
	}
	slices.Sort(overruns)
	report("late_median", overruns[len(overruns)/2], "ns")
}

// parallel reports how much faster compute is on two Ps than on one.
func parallel() {
	if runtime.NumCPU() < 2 {
		return
	}
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2))
	compute()
	onTwo := duration(compute)
	runtime.GOMAXPROCS(1)
	onOne := duration(compute)
	report("parallel", fmt.Sprintf("%.2f", onOne.Seconds()/onTwo.Seconds()), "times")
}

// compute runs equal goroutines that share nothing.
func compute() {
	const workers = 1_000
	var sum atomic.Int64
	fanOut(workers, func(int) {
		state := uint64(1)
		for range 200_000 {
			state ^= state << 13
			state ^= state >> 7
			state ^= state << 17
		}
		sum.Add(int64(state & 0xffff))
	})
	assertEqual(int(sum.Load()), workers*45_060)
}
