// This program defines the workloads that gobare and the other peers repeat.
//
// It is the first and only process of a Linux guest. Each result is one line,
// "BENCH <row> <value> <unit>", and the boot argument only=a,b chooses rows.
package main

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

func main() {
	// First, so that it cannot reuse the goroutines of other workloads.
	if chosen("park", "parked_stack", "parked_total") {
		park()
	}
	measure("yield", 200_000, takeTurns)
	measure("spawn", 100_000, spawn)
	measure("spawn_join", 50_000, spawnJoin)
	measure("pingpong", 100_000, func(ops int) { relay(1, ops) })
	measure("buffered", 400_000, buffered)
	measure("select4", 100_000, select4)
	measure("mutex", 50_000, mutex)
	measure("ring", 200_000, func(ops int) { relay(10_000, ops/10_000) })
	measure("sleep", 50_000, sleep)
	measure("skynet", 111_111, skynet)
	measure("sieve", 1_000, sieve)
	measure("grow", 2_000, grow)
	measure("alloc", 400_000, alloc)
	if chosen("late_median") {
		lateMedian()
	}
	if chosen("parallel") {
		parallel()
	}

	// Linux panics when its first process ends.
	if os.Getpid() == 1 {
		panic(syscall.Reboot(syscall.LINUX_REBOOT_CMD_POWER_OFF))
	}
}

// chosen tells whether any of the rows is asked for. Linux passes only= in the environment.
func chosen(rows ...string) bool {
	only := os.Getenv("only")
	return only == "" || slices.ContainsFunc(strings.Split(only, ","), func(row string) bool {
		return slices.Contains(rows, row)
	})
}

// measure reports the time of one of the operations of work, after a warm-up of the same size.
func measure(row string, ops int, work func(ops int)) {
	if chosen(row) {
		work(ops)
		timeOnce(row, ops, func() { work(ops) })
	}
}

func timeOnce(row string, ops int, work func()) {
	report(row, (int(duration(work))+ops/2)/ops, "ns/op")
}

func duration(work func()) time.Duration {
	began := time.Now()
	work()
	return time.Since(began)
}

func report(row string, value any, unit string) {
	fmt.Println("BENCH", row, value, unit)
}

func assertEqual(actual, expected int) {
	if actual != expected {
		panic(fmt.Sprint("the workload gave ", actual, " instead of ", expected))
	}
}

// fanOut runs work(0) to work(count-1), each on its own goroutine, and waits for them all.
func fanOut(count int, work func(index int)) {
	var group sync.WaitGroup
	for index := range count {
		group.Go(func() { work(index) })
	}
	group.Wait()
}
