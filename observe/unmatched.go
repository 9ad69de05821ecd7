package observe

import "github.com/spillway/spillway/config"

// UnmatchedRule is a rule that has had no call, and looks mistyped.
type UnmatchedRule struct {
	Direction config.Direction `json:"direction"`
	Rule      string           `json:"rule"`
	Pattern   string           `json:"pattern"`
	// Similar names a route that falls to the default, and is nearly Pattern.
	Similar string `json:"similar"`
}
