// Package shortlistv1 holds the gRPC stubs of Shortlist.
package shortlistv1

import _ "embed"

// ServiceConfig is the recommended gRPC service config: round robin, and retries of calls that are safe to repeat.
//
//go:embed service_config.json
var ServiceConfig string
