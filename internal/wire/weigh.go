package wire

import (
	"bytes"
	"math"
	"unicode/utf8"
)

// tokenParts is the weight of one token.
const tokenParts = 16

// byteWeights gives each byte of UTF-8 text its share of a token. Prose is
// mostly lower case and spaces, and packs several bytes into a token; digits
// and capitals mark identifiers and encoded data, which do not.
var byteWeights = func() (weights [256]int64) {
	for c := range weights {
		switch {
		case 'a' <= c && c <= 'z':
			weights[c] = 5
		case c == ' ':
			weights[c] = 3
		case 'A' <= c && c <= 'Z', '0' <= c && c <= '9':
			weights[c] = 16
		case c >= 0xF0: // leads an emoji or a rare script
			weights[c] = 27
		case c >= utf8.RuneSelf:
			weights[c] = 7
		default:
			weights[c] = 10
		}
	}
	return weights
}()

// A scale estimates the tokens in JSON string contents, given in pieces. An
// escape weighs what it stands for, wherever the pieces divide it.
type scale struct {
	parts   int64
	bytes   int64 // outside escapes
	pending int   // bytes of an escape still to come
	unicode bool  // the escape is \uXXXX
	code    rune
}

func (s *scale) tokens() int64 { return min((s.parts+tokenParts-1)/tokenParts, MaxTokens) }

// likely returns the best guess, where tokens errs high. Prose has about 4.5 bytes to
// a token, and the weights overstate dense text, such as identifiers, by a tenth.
func (s *scale) likely() int64 {
	const prose, dense = 5, 11 // parts to a byte
	size, high := float64(max(s.bytes, 1)), float64(s.tokens())
	denseness := (min(max(float64(s.parts)/size, prose), dense) - prose) / (dense - prose)
	return int64(math.Ceil(min((1-denseness)*size/4.5+denseness*0.9*high, high)))
}

func (s *scale) add(raw []byte) {
	for len(raw) > 0 {
		if s.pending > 0 {
			s.addEscaped(raw[0])
			raw = raw[1:]
			continue
		}
		plain := raw
		raw = nil
		if escape := bytes.IndexByte(plain, '\\'); escape >= 0 {
			plain, raw = plain[:escape], plain[escape+1:]
			s.pending, s.unicode = 1, false
		}
		s.parts, s.bytes = s.parts+weigh(plain), s.bytes+int64(len(plain))
	}
}

func (s *scale) addEscaped(c byte) {
	s.pending--
	switch {
	case s.unicode:
		s.code = s.code<<4 | rune(c&0xF+9*(c>>6&1))
		if s.pending == 0 {
			// Half of a surrogate pair is encoded as three bytes, so that a
			// pair weighs about as much as the emoji that it spells.
			var encoded [utf8.UTFMax]byte
			s.parts += weigh(utf8.AppendRune(encoded[:0], s.code))
		}
	case c == 'u':
		s.pending, s.unicode, s.code = 4, true, 0
	default:
		s.parts += byteWeights['\n']
	}
}

func weigh(text []byte) int64 {
	var sum int64
	w := &byteWeights
	for ; len(text) >= 8; text = text[8:] {
		sum += w[text[0]] + w[text[1]] + w[text[2]] + w[text[3]] + w[text[4]] + w[text[5]] + w[text[6]] + w[text[7]]
	}
	for _, c := range text {
		sum += w[c]
	}
	return sum
}
