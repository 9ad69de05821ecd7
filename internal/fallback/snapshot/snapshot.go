// Package snapshot copies a value whole, so that a stored answer and the one
// that a caller goes on to change have nothing in common that can change.
package snapshot

import (
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"reflect"
	"strings"
	"sync"
	"time"
)

const (
	// maxDepth stops at cycles.
	maxDepth = 100
	// grain is what the allocator rounds a small object up to.
	grain = 16
	// A map has a header, and at least one group of slots, of which half may be empty.
	mapHeader, mapGroup, mapSlack = 48, 8, 2
)

var (
	errTooLarge = errors.New("it is too large")
	errTooDeep  = errors.New("it is nested too deep, or refers to itself")
)

// Of returns a copy of v, and roughly its size in bytes. It fails if that is over
// limit, or if some part cannot be copied: a lock, a channel, a function, or
// whatever an unexported field refers to, which only its own package can know
// how to read.
func Of[T any](v T, limit int) (clone T, size int, err error) {
	w := walker{left: limit}
	root := reflect.ValueOf(&v).Elem()
	if w.reserve(root.Type(), 1) {
		w.visit(root, place{})
	}
	if w.err != nil {
		return clone, 0, w.err
	}
	return v, limit - w.left, nil
}

type walker struct {
	left int
	err  error
}

// place is where in the value the walk has come to.
type place struct {
	depth int
	// sealed names what is being walked, if that may refer to nothing.
	sealed string
}

func (w *walker) fail(err error) {
	if w.err == nil {
		w.err = err
	}
}

// count reports whether the walk may go on with one more object of this size.
func (w *walker) count(bytes int) bool {
	w.left -= (bytes + grain - 1) / grain * grain
	if w.left < 0 {
		w.fail(errTooLarge)
	}
	return w.err == nil
}

// reserve reports whether n values of a type may be copied. It comes before they
// are read, since another goroutine may be writing what holds a lock.
func (w *walker) reserve(t reflect.Type, n int) bool {
	if n > 0 && holdsLock(t) {
		w.fail(fmt.Errorf("%v holds a lock or an atomic", t))
	}
	return w.count(n * int(t.Size()))
}

// visit points v, which is part of the copy, at copies of all that it refers to.
func (w *walker) visit(v reflect.Value, at place) {
	at.depth++
	if at.depth > maxDepth {
		w.fail(errTooDeep)
	}
	if w.err != nil {
		return
	}
	switch v.Kind() {
	case reflect.String:
		// A short string may be a part of a long one, and keep all of that alive.
		if w.count(v.Len()) {
			v.SetString(strings.Clone(v.String()))
		}
	case reflect.Struct:
		w.visitFields(v, at)
	case reflect.Array:
		w.visitElements(v, at)
	case reflect.Interface:
		if !v.IsNil() {
			v.Set(w.copyOf(v.Elem(), at))
		}
	case reflect.Pointer, reflect.Slice, reflect.Map, reflect.Chan, reflect.Func, reflect.UnsafePointer:
		if !v.IsNil() {
			w.visitReference(v, at)
		}
	}
}

func (w *walker) visitFields(v reflect.Value, at place) {
	t := v.Type()
	if immutable(t) {
		w.countText(v)
		return
	}
	for i := range t.NumField() {
		field, inner := v.Field(i), at
		if !field.CanSet() {
			about := t.Field(i)
			if !about.Anonymous || field.Kind() != reflect.Struct {
				inner.sealed = about.Name
			}
			field = reflect.NewAt(field.Type(), field.Addr().UnsafePointer()).Elem()
		}
		w.visit(field, inner)
	}
}

func (w *walker) visitReference(v reflect.Value, at place) {
	switch t, kind := v.Type(), v.Kind(); {
	case kind == reflect.Pointer && immutable(t.Elem()):
		w.countText(v.Elem())
	case kind == reflect.Slice && v.Cap() == 0:
		v.Set(reflect.MakeSlice(t, 0, 0))
	case at.sealed != "":
		w.fail(fmt.Errorf("its %s, a %v, is unexported or a map's key", at.sealed, t))
	case kind == reflect.Pointer && t.Implements(reflect.TypeFor[error]()):
		w.fail(fmt.Errorf("%v is an error, which is known by its address", t))
	case kind == reflect.Pointer:
		if clone := w.copyOf(v.Elem(), at); w.err == nil {
			v.Set(clone.Addr())
		}
	case kind == reflect.Slice:
		if w.reserve(t.Elem(), v.Len()) {
			v.Set(reflect.AppendSlice(reflect.MakeSlice(t, 0, v.Len()), v))
			w.visitElements(v, at)
		}
	case kind == reflect.Map:
		w.visitMap(v, at)
	default:
		w.fail(fmt.Errorf("a %v cannot be copied", t))
	}
}

// copyOf returns v itself if the walk has failed.
func (w *walker) copyOf(v reflect.Value, at place) reflect.Value {
	if !w.reserve(v.Type(), 1) {
		return v
	}
	return w.detach(v, at)
}

func (w *walker) detach(v reflect.Value, at place) reflect.Value {
	clone := reflect.New(v.Type()).Elem()
	clone.Set(v)
	w.visit(clone, at)
	return clone
}

func (w *walker) visitElements(v reflect.Value, at place) {
	if v.Type().Elem().Kind() <= reflect.Complex128 {
		return // numbers refer to nothing
	}
	for i := 0; i < v.Len() && w.err == nil; i++ {
		w.visit(v.Index(i), at)
	}
}

func (w *walker) visitMap(v reflect.Value, at place) {
	t, slots := v.Type(), max(mapSlack*v.Len(), mapGroup)
	if !w.count(mapHeader+slots) || !w.reserve(t.Key(), slots) || !w.reserve(t.Elem(), slots) {
		return
	}
	clone := reflect.MakeMapWithSize(t, v.Len())
	for entry := v.MapRange(); w.err == nil && entry.Next(); {
		// The copy of a pointer would be another key.
		clone.SetMapIndex(w.detach(entry.Key(), place{at.depth, "key"}), w.detach(entry.Value(), at))
	}
	v.Set(clone)
}

// countText counts the strings of an immutable struct.
func (w *walker) countText(v reflect.Value) {
	for _, field := range v.Fields() {
		if field.Kind() == reflect.String {
			w.count(field.Len())
		}
	}
}

var plainError = reflect.TypeOf(errTooLarge).Elem()

// immutable lists the structs that never change, so that a copy may share what they refer to.
func immutable(t reflect.Type) bool {
	switch t {
	case reflect.TypeFor[time.Location](), reflect.TypeFor[url.Userinfo](), reflect.TypeFor[netip.Addr](), plainError:
		return true
	}
	// It points a generated message at the description of its type.
	return t.Name() == "MessageState" && t.PkgPath() == "google.golang.org/protobuf/internal/impl"
}

// lockHolders remembers holdsLock, for the types that the program has.
var lockHolders sync.Map

func holdsLock(t reflect.Type) bool {
	if t.Kind() == reflect.Array {
		return t.Len() > 0 && holdsLock(t.Elem())
	}
	if t.Kind() != reflect.Struct {
		return false
	}
	if known, ok := lockHolders.Load(t); ok {
		return known.(bool)
	}
	holds := t.PkgPath() == "sync" || t.PkgPath() == "sync/atomic"
	for field := range t.Fields() {
		holds = holds || holdsLock(field.Type)
	}
	lockHolders.Store(t, holds)
	return holds
}
