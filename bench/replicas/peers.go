//go:build peers

package main

import (
	"github.com/zeromicro/go-zero/core/logx"
	_ "github.com/zeromicro/go-zero/zrpc" // It registers p2c_ewma.
	_ "google.golang.org/grpc/xds"        // It registers outlier detection.
)

func init() {
	logx.Disable()
	contenders = append(contenders,
		grpcPeer("outlier detection", `{"outlier_detection_experimental": {"successRateEjection": {}, "failurePercentageEjection": {}, "childPolicy": [{"round_robin": {}}]}}`),
		grpcPeer("go-zero p2c_ewma", `{"p2c_ewma": {}}`))
}
