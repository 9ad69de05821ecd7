package grpcint

import (
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// Field returns the scalar that path leads to, by the names in the .proto file or
// their JSON spellings.
func (unaryTransport) Field(u unary, path []string) string {
	req, isProto := u.req.(proto.Message)
	if !isProto {
		return ""
	}
	message := req.ProtoReflect()
	for i, name := range path {
		fields := message.Descriptor().Fields()
		field := fields.ByName(protoreflect.Name(name))
		if field == nil {
			field = fields.ByJSONName(name)
		}
		last := i == len(path)-1
		if field == nil || field.IsList() || field.IsMap() || last != (field.Message() == nil) || !message.Has(field) {
			return ""
		}
		if last {
			return message.Get(field).String()
		}
		message = message.Get(field).Message()
	}
	return ""
}
