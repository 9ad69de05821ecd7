package command

import (
	"bytes"
	"encoding"
	"iter"
	"net"
	"reflect"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"
)

// Copy returns commands that share no memory with the originals, so that the client
// can go on with them after their caller has left. It reports false if one of them
// reads into its caller's own buffer, or is of a type of the caller's own.
func Copy(commands []redis.Cmder) ([]redis.Cmder, bool) {
	copies := make([]redis.Cmder, len(commands))
	for i, c := range commands {
		if c.NoRetry() {
			return nil, false
		}
		copies[i] = c.Clone()
		if reflect.TypeOf(copies[i]) != reflect.TypeOf(c) || !own(copies[i].Args()) {
			return nil, false
		}
		restore(copies[i], c)
	}
	return copies, true
}

// restore gives a clone the state that Clone leaves out, such as how far a SCAN has
// come through the nodes of a cluster.
func restore(clone, original redis.Cmder) {
	switch original.(type) {
	case *redis.StringCmd, *redis.StatusCmd, *redis.IntCmd:
		return
	}
	for to, from := range ownFields(clone, original) {
		if to.Kind() == reflect.Pointer && to.IsNil() && !from.IsNil() {
			to.Set(reflect.ValueOf(pointee(from.Interface())))
		}
	}
}

// own replaces the arguments that the caller could change.
func own(args []any) bool {
	for i, arg := range args {
		switch arg := arg.(type) {
		case string, int, int64, float64, time.Time:
		case []byte:
			args[i] = bytes.Clone(arg)
		case net.IP:
			args[i] = slices.Clone(arg)
		case *time.Time:
			args[i] = pointee(arg)
		case encoding.BinaryMarshaler:
			data, err := arg.MarshalBinary()
			if err != nil {
				return false
			}
			args[i] = bytes.Clone(data)
		default:
			args[i] = pointee(arg)
		}
	}
	return true
}

// pointee returns a pointer to a copy of what arg points to, or else arg.
func pointee(arg any) any {
	value := reflect.ValueOf(arg)
	if value.Kind() != reflect.Pointer || value.IsNil() {
		return arg
	}
	copied := reflect.New(value.Type().Elem())
	copied.Elem().Set(value.Elem())
	return copied.Interface()
}

// Fill gives commands the results of their copies.
func Fill(commands, copies []redis.Cmder) {
	for i, c := range commands {
		c.SetErr(copies[i].Err())
		switch c := c.(type) {
		case *redis.StringCmd:
			c.SetVal(copies[i].(*redis.StringCmd).Val())
		case *redis.StatusCmd:
			c.SetVal(copies[i].(*redis.StatusCmd).Val())
		case *redis.IntCmd:
			c.SetVal(copies[i].(*redis.IntCmd).Val())
		default:
			fillFields(c, copies[i])
		}
	}
}

// rawValued is a command that keeps its reply unparsed as well.
type rawValued interface {
	RawVal() any
	SetRawVal(any)
}

func fillFields(to, from redis.Cmder) {
	for dst, src := range ownFields(to, from) {
		dst.Set(src)
	}
	if raw, ok := to.(rawValued); ok {
		raw.SetRawVal(from.(rawValued).RawVal())
	}
}

// ownFields pairs the fields in which two commands of one type keep their results: all
// but the part that every command embeds. The client has over a hundred types of
// command, and no method that they share for this.
func ownFields(a, b redis.Cmder) iter.Seq2[reflect.Value, reflect.Value] {
	return func(yield func(reflect.Value, reflect.Value) bool) {
		x, y := reflect.ValueOf(a).Elem(), reflect.ValueOf(b).Elem()
		for i := range x.NumField() {
			if !x.Type().Field(i).Anonymous && !yield(settable(x.Field(i)), settable(y.Field(i))) {
				return
			}
		}
	}
}

func settable(field reflect.Value) reflect.Value {
	return reflect.NewAt(field.Type(), field.Addr().UnsafePointer()).Elem()
}
