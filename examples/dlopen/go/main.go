// Uses Stoker from Go, through cgo and dlopen.
//
//	CGO_CFLAGS=-IPREFIX/include go run main.go PREFIX/lib/libstoker.so.1
//
// An error's message belongs to the OS thread that made the call, and a goroutine can move to another between any
// two statements. So call locks it to its thread until the message has been copied.
package main

/*
#cgo LDFLAGS: -ldl
#include <dlfcn.h>
#include <stdlib.h>
#include <stoker.h>

// Go cannot call a C function pointer, so each function has a shim.
static __typeof__(stoker_last_error) *last_error_at;
static __typeof__(stoker_release) *release_at;
static __typeof__(stoker_cache_open) *cache_open_at;
static __typeof__(stoker_cache_put) *cache_put_at;
static __typeof__(stoker_cache_get) *cache_get_at;

#define FIND(name) (*(void **)&name##_at = dlsym(library, "stoker_" #name))

static const char *load(const char *path) {
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  int found = library && FIND(last_error) && FIND(release) && FIND(cache_open) && FIND(cache_put) && FIND(cache_get);
  return found ? NULL : dlerror();
}

static const char *last_error(void) { return last_error_at(); }
static stoker_status release(stoker_handle handle) { return release_at(handle); }
static stoker_status cache_open(const char *spec, stoker_cache *cache) { return cache_open_at(spec, cache); }

static stoker_status cache_put(stoker_cache cache, _GoString_ key, _GoString_ value) {
  return cache_put_at(cache, "go", _GoStringPtr(key), _GoStringLen(key), _GoStringPtr(value), _GoStringLen(value));
}

static stoker_status cache_get(stoker_cache cache, _GoString_ key, stoker_array *value, stoker_handle *hold) {
  return cache_get_at(cache, "go", _GoStringPtr(key), _GoStringLen(key), value, hold);
}
*/
import "C"

import (
	"errors"
	"fmt"
	"log"
	"os"
	"runtime"
	"strings"
	"sync"
	"unsafe"
)

var errMiss = errors.New("not in the cache")

func call(function func() C.stoker_status) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	switch status := function(); status {
	case C.STOKER_OK:
		return nil
	case C.STOKER_MISS:
		return errMiss
	}
	// The scheduler may do this at any time. Here it shows that the lock is needed.
	runtime.Gosched()
	return errors.New(C.GoString(C.last_error()))
}

func load(path string) error {
	// dlerror's message also belongs to the OS thread.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	text := C.CString(path)
	defer C.free(unsafe.Pointer(text))
	if problem := C.load(text); problem != nil {
		return errors.New(C.GoString(problem))
	}
	return nil
}

type cache struct{ handle C.stoker_cache }

func openCache(spec string) (opened cache, err error) {
	text := C.CString(spec)
	defer C.free(unsafe.Pointer(text))
	err = call(func() C.stoker_status { return C.cache_open(text, &opened.handle) })
	return opened, err
}

func (c cache) put(key, value string) error {
	return call(func() C.stoker_status { return C.cache_put(c.handle, key, value) })
}

func (c cache) get(key string) (string, error) {
	var value C.stoker_array
	var hold C.stoker_handle
	if err := call(func() C.stoker_status { return C.cache_get(c.handle, key, &value, &hold) }); err != nil {
		return "", err
	}
	defer C.release(hold)
	return string(unsafe.Slice((*byte)(value.data), value.size)), nil
}

// work stores a value and reads it back, and then causes an error, to check that it gets its own message.
func work(shared cache, name string) error {
	if err := shared.put(name, "value of "+name); err != nil {
		return err
	}
	if value, err := shared.get(name); value != "value of "+name {
		return fmt.Errorf("%s read %q: %v", name, value, err)
	}
	if _, err := openCache("memory?" + name + "=1"); err == nil || !strings.Contains(err.Error(), name) {
		return fmt.Errorf("%s got another's error: %v", name, err)
	}
	return nil
}

func main() {
	const goroutines, rounds = 64, 100
	if len(os.Args) != 2 {
		log.Fatal("usage: main LIBRARY")
	}
	if err := load(os.Args[1]); err != nil {
		log.Fatal(err)
	}
	shared, err := openCache("memory")
	if err != nil {
		log.Fatal(err)
	}
	defer C.release(shared.handle)

	var running sync.WaitGroup
	for number := 0; number < goroutines; number++ {
		running.Add(1)
		go func(number int) {
			defer running.Done()
			for round := 0; round < rounds; round++ {
				if err := work(shared, fmt.Sprintf("g%dr%dx", number, round)); err != nil {
					log.Fatal(err)
				}
			}
		}(number)
	}
	running.Wait()
	fmt.Printf("%d goroutines each read their own %d values and errors\n", goroutines, rounds)
}
