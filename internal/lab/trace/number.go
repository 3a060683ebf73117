package trace

import (
	"errors"
	"math"
	"regexp"
	"strconv"
	"strings"
)

// maxTokens keeps the sum of billions of rows inside an int64.
const maxTokens = 1_000_000_000

var errNotNumber = errors.New("is not a number")

// number is kept in two parts, as a float64 cannot hold a Unix time to the nanosecond.
type number struct {
	whole    int64
	fraction float64
}

// groupedBy matches thousands, by the decimal mark that goes with them.
var groupedBy = map[byte]*regexp.Regexp{
	'.': regexp.MustCompile(`^[1-9]\d{0,2}([, '’\x{a0}\x{202f}]\d{3})+$`),
	',': regexp.MustCompile(`^[1-9]\d{0,2}([. '’\x{a0}\x{202f}]\d{3})+$`),
}

func notDigit(r rune) bool { return r < '0' || r > '9' }

// parseNumber reads a number that is not negative.
func parseNumber(text string, mark byte) (number, bool) {
	if strings.ContainsAny(text, "eE") {
		return parseExponent(text, mark)
	}
	whole, fraction, _ := strings.Cut(text, string(mark))
	if strings.ContainsFunc(whole, notDigit) {
		if !groupedBy[mark].MatchString(whole) {
			return number{}, false
		}
		whole = strings.Join(strings.FieldsFunc(whole, notDigit), "")
	}
	if whole == "" && fraction != "" {
		whole = "0"
	}
	var n number
	var err error
	if n.whole, err = strconv.ParseInt(whole, 10, 64); err != nil || strings.ContainsFunc(fraction, notDigit) {
		return number{}, false
	}
	if fraction != "" {
		n.fraction, err = strconv.ParseFloat("."+fraction, 64)
	}
	return n, err == nil
}

func parseExponent(text string, mark byte) (number, bool) {
	if mark == ',' && strings.Contains(text, ".") || strings.ContainsAny(text, "xX_") {
		return number{}, false
	}
	value, err := strconv.ParseFloat(strings.Replace(text, string(mark), ".", 1), 64)
	if err != nil || value < 0 || value >= math.MaxInt64 {
		return number{}, false
	}
	whole, fraction := math.Modf(value)
	return number{int64(whole), fraction}, true
}

// findDecimal returns the decimal mark of the first number that allows only
// one, or 0 if there is no such number.
func (r *reader) findDecimal() byte {
	for row := range r.lines {
		for _, field := range []Field{FieldTime, FieldInput, FieldOutput} {
			text := r.chosen[field].cell(row)
			if !strings.ContainsAny(text, ".,") {
				continue
			}
			point, byPoint := parseNumber(text, '.')
			comma, byComma := parseNumber(text, ',')
			if byPoint && byComma && field != FieldTime && !r.commaIsSeparator {
				// Tokens are whole, so 4.808 has no decimals.
				byPoint, byComma = point.fraction == 0, comma.fraction == 0
			}
			switch {
			case byPoint && !byComma:
				return '.'
			case byComma && !byPoint && (field == FieldTime || comma.fraction == 0):
				return ','
			}
		}
	}
	if r.commaIsSeparator {
		return '.'
	}
	return 0
}

func (r *reader) number(text string) (number, error) {
	mark := r.Decimal
	if mark == 0 {
		mark = '.'
	}
	n, ok := parseNumber(text, mark)
	switch {
	case text == "":
		return n, errors.New("is empty")
	case !ok && strings.HasPrefix(text, "-"):
		return n, errors.New("is negative, or not a number")
	case !ok:
		return n, errNotNumber
	case r.Decimal == 0:
		if other, ok := parseNumber(text, ','); ok && other != n {
			return n, ambiguityError("could have decimals or thousands; give -decimal point or -decimal comma")
		}
	}
	return n, nil
}

func (r *reader) tokens(field Field, row int) (int64, error) {
	c := r.chosen[field]
	n, err := r.number(strings.TrimSuffix(c.cell(row), " tokens"))
	switch {
	case err != nil:
	case n.fraction != 0:
		err = errors.New("is not a whole number of tokens")
	case n.whole > maxTokens:
		err = errors.New("is more than a billion tokens")
	default:
		return n.whole, nil
	}
	return 0, c.fault(row, err)
}
