package etcdx_test

import (
	"context"
	"fmt"
	"log"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/spillway/spillway/etcdx"
	"github.com/spillway/spillway/policy"
)

func ExampleSource() {
	engine, err := policy.Follow(etcdx.Source{
		Etcd:      clientv3.Config{Endpoints: []string{"127.0.0.1:2379"}},
		Service:   "storefront",
		LocalCopy: "/var/lib/storefront/policy.json",
	})
	if err != nil {
		log.Fatal(err)
	}
	defer engine.Close()
	fmt.Println("running version", engine.Status().Policy.Version)
}

func ExampleCentre_Switch() {
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{"127.0.0.1:2379"}})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()

	centre := etcdx.Centre{Client: client, Service: "storefront"}
	version, err := centre.Switch(ctx, "reviews", false, etcdx.Note{Author: "on-call", Reason: "the database is slow"})
	fmt.Println(version.Number, err)
}

// A policy is validated before etcd hears of it.
func ExampleCentre_Push_refused() {
	centre := etcdx.Centre{Service: "storefront"}
	draft := etcdx.Draft{Name: "catalog.yaml", Text: []byte("service: catalog"), Base: 4}
	_, err := centre.Push(context.Background(), draft, etcdx.Note{Author: "on-call"})
	fmt.Println(err)
	// Output: the policy is refused: catalog.yaml is for the service "catalog", not "storefront"
}
