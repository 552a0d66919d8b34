// Workloads that pass messages.

package main

import "sync/atomic"

// relay passes a counter around size goroutines and this one, laps times.
func relay(size, laps int) {
	head := make(chan int)
	tail := head
	for range size {
		next := make(chan int)
		go increment(tail, next)
		tail = next
	}
	hops := 0
	for range laps {
		head <- hops
		hops = <-tail
	}
	close(head)
	<-tail
	assertEqual(hops, size*laps)
}

func increment(input <-chan int, output chan<- int) {
	for value := range input {
		output <- value + 1
	}
	close(output)
}

func sendOnes(output chan<- int, count int) {
	for range count {
		output <- 1
	}
}

func buffered(ops int) {
	const pairs = 4
	queue := make(chan int, 128)
	var total atomic.Int64
	fanOut(2*pairs, func(index int) {
		if index < pairs {
			sendOnes(queue, ops/pairs)
			return
		}
		received := 0
		for range ops / pairs {
			received += <-queue
		}
		total.Add(int64(received))
	})
	assertEqual(int(total.Load()), ops)
}

func select4(ops int) {
	source := func() chan int {
		ones := make(chan int)
		go sendOnes(ones, ops/4)
		return ones
	}
	a, b, c, d := source(), source(), source(), source()
	total := 0
	for range ops {
		var value int
		select {
		case value = <-a:
		case value = <-b:
		case value = <-c:
		case value = <-d:
		}
		total += value
	}
	assertEqual(total, ops)
}

// skynet sums the numbers of 100,000 leaves up a tree of goroutines with ten children each.
func skynet(int) {
	total := make(chan int, 1)
	go sumLeaves(0, 100_000, total)
	assertEqual(<-total, 4_999_950_000)
}

func sumLeaves(first, leaves int, parent chan<- int) {
	total := first
	if leaves > 1 {
		sums := make(chan int, 10)
		for child := range 10 {
			go sumLeaves(first+child*leaves/10, leaves/10, sums)
		}
		total = 0
		for range 10 {
			total += <-sums
		}
	}
	parent <- total
}

// sieve finds primes with a chain of goroutines, each of which strikes out one prime's multiples.
func sieve(primes int) {
	var done atomic.Bool
	tail := make(chan int)
	go countUp(tail, &done)
	var prime int
	for range primes {
		prime = <-tail
		next := make(chan int)
		go strikeOut(prime, tail, next)
		tail = next
	}
	done.Store(true)
	for range tail {
	}
	assertEqual(prime, 7919)
}

func countUp(output chan<- int, done *atomic.Bool) {
	for candidate := 2; !done.Load(); candidate++ {
		output <- candidate
	}
	close(output)
}

func strikeOut(prime int, input <-chan int, output chan<- int) {
	for candidate := range input {
		if candidate%prime != 0 {
			output <- candidate
		}
	}
	close(output)
}
