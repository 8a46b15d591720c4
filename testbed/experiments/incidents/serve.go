// An HTTP server whose handler does what its flags say.
package main

import (
	"crypto/sha256"
	"flag"
	"io"
	"log"
	"math/rand"
	"net/http"
	"os"
	"sync"
	"syscall"
	"time"
)

var (
	rounds = flag.Int("hash", 0, "rounds of hashing")
	touch  = flag.String("touch", "", "a file that is mapped, and read at random")
	sleep  = flag.Duration("sleep", 0, "how long to sleep")
	locks  = flag.Bool("lock", false, "hold one lock while asleep")
	call   = flag.String("call", "", "a URL to fetch first")
	lock   sync.Mutex
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func mapped(path string) []byte {
	file, err := os.Open(path)
	check(err)
	info, err := file.Stat()
	check(err)
	pages, err := syscall.Mmap(int(file.Fd()), 0, int(info.Size()), syscall.PROT_READ, syscall.MAP_SHARED)
	check(err)
	check(syscall.Madvise(pages, syscall.MADV_RANDOM))
	return pages
}

func main() {
	flag.Parse()
	var pages []byte
	if *touch != "" {
		pages = mapped(*touch)
	}
	check(http.ListenAndServe(":"+os.Getenv("PORT"), http.HandlerFunc(func(reply http.ResponseWriter, _ *http.Request) {
		var sum [sha256.Size]byte
		for round := 0; round < *rounds; round++ {
			sum = sha256.Sum256(sum[:])
		}
		for count := 0; pages != nil && count < 600; count++ {
			sum[0] += pages[rand.Intn(len(pages))]
		}
		if *locks {
			lock.Lock()
			defer lock.Unlock()
		}
		time.Sleep(*sleep)
		if *call != "" {
			answer, err := http.Get(*call)
			check(err)
			io.Copy(io.Discard, answer.Body)
			answer.Body.Close()
		}
		reply.Write(sum[:])
	})))
}
