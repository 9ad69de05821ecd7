package grpcint

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/spillway/spillway/policy"
)

func decodeStatic(static *policy.Static, reply proto.Message) error {
	if err := protojson.Unmarshal([]byte(cmp.Or(static.Body, "{}")), reply); err != nil {
		return fmt.Errorf("fallback.static.body is not a %s: %w", reply.ProtoReflect().Descriptor().FullName(), err)
	}
	return nil
}

func staticReply(method protoreflect.MethodDescriptor, static *policy.Static) (proto.Message, error) {
	if method == nil {
		return nil, errNotProto
	}
	var reply proto.Message = dynamicpb.NewMessage(method.Output())
	if generated, err := protoregistry.GlobalTypes.FindMessageByName(method.Output().FullName()); err == nil {
		reply = generated.New().Interface()
	}
	return reply, decodeStatic(static, reply)
}

// checkStatics makes sure that each static fallback fits the replies of all the
// unary methods that it answers for, as far as this program links them.
func checkStatics(cfg policy.Config) error {
	var faults []error
	for _, section := range []policy.Section{cfg.Inbound, cfg.Outbound} {
		named := map[string]bool{}
		for _, rule := range section.Rules {
			for _, pattern := range rule.GRPC {
				named[methodName(pattern)] = true
			}
		}
		for _, rule := range section.Rules {
			if rule.Fallback == nil || rule.Fallback.Static == nil {
				continue
			}
			for _, method := range matchedMethods(rule.GRPC, named) {
				if _, err := staticReply(method, rule.Fallback.Static); err != nil {
					faults = append(faults, fmt.Errorf("rule %s, for %s: %w", rule.Name, method.FullName(), err))
				}
			}
		}
	}
	return errors.Join(faults...)
}

// matchedMethods leaves out of pkg.Service/* the methods that have a rule of their own.
func matchedMethods(patterns []string, named map[string]bool) (methods []protoreflect.MethodDescriptor) {
	for _, pattern := range patterns {
		name, whole := strings.CutSuffix(methodName(pattern), "/*")
		if !whole {
			methods = append(methods, findMethod(name))
			continue
		}
		found, _ := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(name))
		if service, ok := found.(protoreflect.ServiceDescriptor); ok {
			for i := range service.Methods().Len() {
				if method := service.Methods().Get(i); !named[name+"/"+string(method.Name())] {
					methods = append(methods, method)
				}
			}
		}
	}
	return slices.DeleteFunc(methods, func(m protoreflect.MethodDescriptor) bool {
		return m == nil || m.IsStreamingClient() || m.IsStreamingServer()
	})
}
