// A gRPC server and its client, with raw bytes for messages. `grpc.py` is the same in Python.
//
//	serve ADDRESS
//	call ADDRESS CALLS AT_ONCE WINDOW METHOD...
//
// The client prints each call's method, status and microseconds. A window of 0 is the library's own choice.
package main

import (
	"context"
	"fmt"
	"io"
	"math/rand"
	"net"
	"os"
	"strconv"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

type raw struct{}

func (raw) Name() string                                { return "proto" }
func (raw) Marshal(message interface{}) ([]byte, error) { return *message.(*[]byte), nil }
func (raw) Unmarshal(data []byte, message interface{}) error {
	*message.(*[]byte) = data
	return nil
}

func must(err error) {
	if err != nil {
		panic(err)
	}
}

func answer(_ interface{}, stream grpc.ServerStream) error {
	var request []byte
	if err := stream.RecvMsg(&request); err != nil {
		return err
	}
	reply := []byte("hunter2 in a reply")
	sleep := func(least, spread int) { time.Sleep(time.Duration(least+rand.Intn(spread)) * time.Millisecond) }
	switch method, _ := grpc.MethodFromServerStream(stream); method {
	case "/lab.Shop/Short":
		sleep(200, 40)
	case "/lab.Shop/Long", "/lab.Shop/Late":
		sleep(600, 100)
	case "/lab.Shop/Quick":
		sleep(2, 2)
	case "/lab.Shop/Large":
		reply = make([]byte, 1_000_000)
	case "/lab.Shop/Fail":
		return status.Error(codes.Unavailable, "hunter2 in a status")
	case "/lab.Shop/Watch":
		for range [3]int{} {
			stream.SendMsg(&reply)
			sleep(20, 1)
		}
	}
	return stream.SendMsg(&reply)
}

func call(connection *grpc.ClientConn, method string) error {
	background, cancel := context.WithCancel(context.Background())
	defer cancel()
	if method == "Late" {
		time.AfterFunc(300*time.Millisecond, cancel)
	}
	asking := metadata.AppendToOutgoingContext(background, "authorization", "Bearer hunter2", "cookie", "id=hunter2")
	stream, err := connection.NewStream(asking, &grpc.StreamDesc{ServerStreams: true}, "/lab.Shop/"+method)
	if err != nil {
		return err
	}
	message := []byte("hunter2 in a request")
	for err = stream.SendMsg(&message); err == nil; {
		err = stream.RecvMsg(&message)
	}
	if err == io.EOF {
		return nil
	}
	return err
}

func main() {
	encoding.RegisterCodec(raw{})
	if os.Args[1] == "serve" {
		listener, err := net.Listen("tcp", os.Args[2])
		must(err)
		fmt.Println("listening")
		must(grpc.NewServer(grpc.UnknownServiceHandler(answer)).Serve(listener))
	}
	number := func(index int) int {
		value, err := strconv.Atoi(os.Args[index])
		must(err)
		return value
	}
	calls, atOnce, window, methods := number(3), number(4), int32(number(5)), os.Args[6:]
	options := []grpc.DialOption{grpc.WithInsecure(), grpc.WithBlock(), grpc.WithNoProxy()}
	if window > 0 {
		options = append(options, grpc.WithInitialWindowSize(window), grpc.WithInitialConnWindowSize(window))
	}
	connection, err := grpc.Dial(os.Args[2], options...)
	must(err)
	var workers sync.WaitGroup
	for worker := 0; worker < atOnce; worker++ {
		workers.Add(1)
		go func(first int) {
			defer workers.Done()
			for index := first; index < calls; index += atOnce {
				method, began := methods[index%len(methods)], time.Now()
				code := status.Code(call(connection, method))
				fmt.Println(method, int(code), time.Since(began).Microseconds())
			}
		}(worker)
		time.Sleep(5 * time.Millisecond)
	}
	workers.Wait()
	connection.Close()
}
