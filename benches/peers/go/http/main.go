// The greeting of examples/http.rs, served by the only process of a Linux guest.
//
// With server=lean it does the example's work and no more, straight on package net. Otherwise it
// is net/http, as a Go programmer would write it.
package main

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strconv"
	"time"
)

const (
	greeting = "Hello, world!\n"
	maxHead  = 4096
	patience = time.Minute
)

func main() {
	startNetwork()
	listener, err := net.Listen("tcp4", ":80")
	check(err)
	fmt.Println("listening on", listener.Addr())
	if os.Getenv("server") != "lean" {
		http.HandleFunc("GET /hello", func(response http.ResponseWriter, _ *http.Request) {
			response.Header().Set("Content-Type", "text/plain")
			io.WriteString(response, greeting)
		})
		check((&http.Server{ReadTimeout: patience, WriteTimeout: patience}).Serve(listener))
	}
	for {
		connection, err := listener.Accept()
		check(err)
		go serve(connection)
	}
}

func serve(connection net.Conn) {
	defer connection.Close()
	input, filled := make([]byte, maxHead), 0
	var output []byte
	for {
		connection.SetDeadline(time.Now().Add(patience))
		head, rest, complete := bytes.Cut(input[:filled], []byte("\r\n\r\n"))
		for !complete {
			count, err := connection.Read(input[filled:])
			if err != nil || count == 0 {
				return
			}
			filled += count
			head, rest, complete = bytes.Cut(input[:filled], []byte("\r\n\r\n"))
		}
		if !asksForGreeting(head) {
			return
		}
		output = append(output[:0], "HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: "...)
		output = strconv.AppendInt(output, int64(len(greeting)), 10)
		output = append(output, "\r\n\r\n"+greeting...)
		if _, err := connection.Write(output); err != nil {
			return
		}
		filled = copy(input, rest)
	}
}

// asksForGreeting also looks for the headers that would change the example's answer.
func asksForGreeting(head []byte) bool {
	line, headers, _ := bytes.Cut(head, []byte("\r\n"))
	for header := range bytes.Lines(headers) {
		name, _, _ := bytes.Cut(header, []byte(":"))
		for _, special := range []string{"Connection", "Content-Length", "Transfer-Encoding"} {
			if bytes.EqualFold(name, []byte(special)) {
				return false
			}
		}
	}
	return string(line) == "GET /hello HTTP/1.1"
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
