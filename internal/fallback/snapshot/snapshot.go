// Package snapshot copies a value, so that a stored answer and the one that a
// caller goes on to change stay apart.
package snapshot

import (
	"reflect"
	"time"
)

// maxDepth stops at cycles.
const maxDepth = 100

// Of returns a copy of v and roughly its size in bytes, or false if it is over
// limit. All that exported fields reach is copied. What only unexported ones
// reach is counted but shared, being its own type's to guard.
func Of[T any](v T, limit int) (clone T, size int, ok bool) {
	root := reflect.ValueOf(&v).Elem()
	w := walker{left: limit - int(root.Type().Size())}
	w.visit(root, 0)
	return v, limit - w.left, w.left >= 0
}

type walker struct{ left int }

// visit counts what v refers to and, if v can be set, points it at a copy.
func (w *walker) visit(v reflect.Value, depth int) {
	if depth++; depth > maxDepth {
		w.left = -1
	}
	if w.left < 0 {
		return
	}
	switch v.Kind() {
	case reflect.String:
		w.left -= v.Len()
	case reflect.Struct:
		for i := range v.NumField() {
			w.visit(v.Field(i), depth)
		}
	case reflect.Array:
		w.visitElements(v, depth)
	case reflect.Slice:
		if w.left -= v.Len() * int(v.Type().Elem().Size()); w.left >= 0 && v.CanSet() && !v.IsNil() {
			v.Set(reflect.AppendSlice(reflect.MakeSlice(v.Type(), 0, v.Len()), v))
		}
		if !v.CanSet() {
			w.left -= (v.Cap() - v.Len()) * int(v.Type().Elem().Size())
		}
		w.visitElements(v, depth)
	case reflect.Map:
		w.visitMap(v, depth)
	case reflect.Pointer, reflect.Interface:
		if v.IsNil() || hasIdentity(v) {
			return
		}
		if !v.CanSet() {
			w.countHidden(v, depth)
			return
		}
		if inner := w.copyOf(v.Elem(), depth); v.Kind() == reflect.Pointer {
			v.Set(inner.Addr())
		} else {
			v.Set(inner)
		}
	}
}

// countHidden looks behind an unexported pointer only at plain data. Anything else
// may be shared, and guarded by a lock that is out of sight.
func (w *walker) countHidden(v reflect.Value, depth int) {
	switch t := v.Elem().Type(); {
	case v.Kind() == reflect.Interface, t.PkgPath() == "bytes", t.PkgPath() == "math/big":
		w.copyOf(v.Elem(), depth)
	default:
		w.left -= int(t.Size())
	}
}

// hasIdentity reports whether a copy would be wrong: errors and time zones are
// compared by address, and what holds a lock is shared on purpose.
func hasIdentity(v reflect.Value) bool {
	t := v.Elem().Type()
	if isError := reflect.TypeFor[error](); v.Type().Implements(isError) || t.Implements(isError) || t == reflect.TypeFor[time.Location]() {
		return true
	}
	if t.Kind() == reflect.Struct {
		for field := range t.Fields() {
			if pkg := field.Type.PkgPath(); pkg == "sync" || pkg == "sync/atomic" {
				return true
			}
		}
	}
	return false
}

func (w *walker) copyOf(v reflect.Value, depth int) reflect.Value {
	w.left -= int(v.Type().Size())
	if v.CanInterface() {
		clone := reflect.New(v.Type()).Elem()
		clone.Set(v)
		v = clone
	}
	w.visit(v, depth)
	return v
}

func (w *walker) visitElements(v reflect.Value, depth int) {
	if v.Type().Elem().Kind() <= reflect.Complex128 {
		return // numbers refer to nothing
	}
	for i := 0; i < v.Len() && w.left >= 0; i++ {
		w.visit(v.Index(i), depth)
	}
}

func (w *walker) visitMap(v reflect.Value, depth int) {
	if v.IsNil() {
		return
	}
	if !v.CanSet() { // It is shared, and may be being written.
		w.left -= v.Len() * int(v.Type().Key().Size()+v.Type().Elem().Size())
		return
	}
	clone := reflect.MakeMap(v.Type())
	for entry := v.MapRange(); w.left >= 0 && entry.Next(); {
		w.copyOf(entry.Key(), depth)
		clone.SetMapIndex(entry.Key(), w.copyOf(entry.Value(), depth))
	}
	v.Set(clone)
}
