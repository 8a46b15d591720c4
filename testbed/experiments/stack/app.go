// The shop's `search` in Go, with a pool of connections to PostgreSQL and one to Redis. See app.py.
package main

import (
	"bytes"
	"fmt"
	"log"
	"math/rand"
	"net"
	"net/http"
	"os"
	"strings"
	"time"
)

const ready = "Z\x00\x00\x00\x05I"

var (
	hosts = map[string]string{"5432": os.Getenv("DATABASE"), "6379": os.Getenv("CACHE")}
	idle  = map[string]chan net.Conn{"5432": make(chan net.Conn, 64), "6379": make(chan net.Conn, 64)}
)

func check[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func trace(serverPort, client string, start time.Time, request string) {
	if file, err := os.OpenFile("trace.csv", os.O_APPEND|os.O_WRONLY, 0); err == nil {
		_, port, _ := net.SplitHostPort(client)
		fmt.Fprintf(file, "%s,%s,%d,%d,%s\n", serverPort, port, start.UnixMicro(), time.Now().UnixMicro(), request)
		file.Close()
	}
}

func framed(body string) string {
	return string([]byte{0, 0, 0, byte(4 + len(body))}) + body
}

func exchange(connection net.Conn, message, ending string) {
	check(connection.Write([]byte(message)))
	for answer, buffer := []byte{}, make([]byte, 1024); !bytes.HasSuffix(answer, []byte(ending)); {
		answer = append(answer, buffer[:check(connection.Read(buffer))]...)
	}
}

func call(port, message, ending, request string) {
	var connection net.Conn
	select {
	case connection = <-idle[port]:
	default:
		connection = check(net.Dial("tcp", hosts[port]+":"+port))
		if port == "5432" {
			exchange(connection, framed("\x00\x03\x00\x00user\x00shop\x00database\x00postgres\x00\x00"), ready)
		}
	}
	start := time.Now()
	exchange(connection, message, ending)
	trace(port, connection.LocalAddr().String(), start, request)
	idle[port] <- connection
}

func main() {
	log.Fatal(http.ListenAndServe("0.0.0.0:8000", http.HandlerFunc(func(reply http.ResponseWriter, asked *http.Request) {
		start, path := time.Now(), strings.Split(asked.URL.Path, "/")
		call("6379", "INCR views:"+path[2]+"\r\n", "\r\n", path[3])
		call("5432", "Q"+framed(fmt.Sprintf("SELECT pg_sleep(%.3f)\x00", 0.1+0.3*rand.Float64())), ready, path[3])
		trace("8000", asked.RemoteAddr, start, path[3])
		reply.Write([]byte("found"))
	})))
}
