// Package byref passes three unexported methods from packages admission, breaker and
// spendcap to package tenant. Each is the package's Admit with an extra *idle.Ref, which
// spares it a lookup, so that a call looks its tenant up once and not four times. They
// are passed this way to keep them out of the public API.
package byref

import "reflect"

// methods is written only while packages are initialised.
var methods = map[reflect.Type]any{}

// Provide offers a method under its own type. Call it from an init function.
func Provide[F any](method F) { methods[reflect.TypeFor[F]()] = method }

// Method returns the method of type F. F names a type of the package that provides it,
// so that package has been initialised.
func Method[F any]() F { return methods[reflect.TypeFor[F]()].(F) }
