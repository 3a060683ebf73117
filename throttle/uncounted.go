package throttle

// maxUncounted bounds the list; calls beyond it stay counted, which is safe.
const maxUncounted = 256

// uncountedCalls are calls in the running total that the provider never counted.
type uncountedCalls []uncountedCall

type uncountedCall struct {
	number int64
	size   tally
}

func (v *uncountedCalls) add(h *Hold) {
	if len(*v) < maxUncounted {
		*v = append(*v, uncountedCall{h.sent.calls, h.size()})
	}
}

// takeUpTo removes the calls up to a number, and returns their sum.
func (v *uncountedCalls) takeUpTo(number int64) (sum tally) {
	kept := (*v)[:0]
	for _, call := range *v {
		if call.number <= number {
			sum = sum.plus(call.size)
		} else {
			kept = append(kept, call)
		}
	}
	*v = kept
	return sum
}

func (v uncountedCalls) total() (sum tally) {
	for _, call := range v {
		sum = sum.plus(call.size)
	}
	return sum
}
