package wire

import (
	"bytes"
	"strings"

	"github.com/llmsched/llmsched/spendcap"
)

// Standard is the ordinary service tier, where a request or reply names it.
const Standard spendcap.ServiceTier = "standard"

// setTier reads a tier in any API's spelling. One that leaves the choice open is ignored.
func setTier(tier *spendcap.ServiceTier, v value) {
	if v.first != '"' || v.is(string(*tier)) {
		return
	}
	if v.is("default") {
		*tier = Standard
		return
	}
	switch name := strings.TrimPrefix(label(v), "service_tier_"); name {
	case "", "auto", "unspecified", "traffic_type_unspecified":
	case "on_demand", "standard_only", "shared":
		*tier = Standard
	default:
		*tier = spendcap.ServiceTier(strings.TrimPrefix(name, "on_demand_"))
	}
}

// label makes a name fit to select a rate.
func label(v value) string {
	const longest = 64
	return string(bytes.Map(func(c rune) rune {
		if 'a' <= c && c <= 'z' || '0' <= c && c <= '9' || c == '-' {
			return c
		}
		if 'A' <= c && c <= 'Z' {
			return c - 'A' + 'a'
		}
		return '_'
	}, v.raw[:min(len(v.raw), longest)]))
}
