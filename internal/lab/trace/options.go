package trace

import (
	"errors"
	"flag"
	"fmt"
	"slices"
	"strings"
	"time"
)

// Options settle what a file leaves open. Most files need none.
type Options struct {
	Columns   map[Field]string // the file's name for a field; by default any of the usual names
	TimeUnit  time.Duration    // of times that are plain numbers; 0: from the column's name or the numbers' size
	DateOrder DateOrder        // of dates such as 01/02/2024; 0: from the file's other dates
	Decimal   byte             // '.' or ','; 0: from the file's other numbers
	SkipBad   bool             // leave out rows that cannot be read and count them in a note
}

// DateOrder says which number comes first in a date that ends with the year.
type DateOrder uint8

// The date orders.
const (
	DayFirst DateOrder = iota + 1
	MonthFirst
)

// AddFlags lets a program's user set o. Errors name these flags as the remedy.
func (o *Options) AddFlags(fs *flag.FlagSet) {
	fs.Func("column", "`field=name` reads a field (time, tenant, input, output, model, priority) from the named column; repeatable", o.setColumn)
	fs.Func("time-unit", "`unit` of times that are plain numbers: ns, us, ms, s, min, h or d", choice(&o.TimeUnit, timeUnits, "ns, us, ms, s, min, h or d"))
	fs.Func("date-order", "`order` of dates such as 01/02/2024: dmy or mdy", choice(&o.DateOrder, map[string]DateOrder{"dmy": DayFirst, "mdy": MonthFirst}, "dmy or mdy"))
	fs.Func("decimal", "decimal `mark` of numbers such as 1,500: point or comma", choice(&o.Decimal, map[string]byte{"point": '.', "comma": ','}, "point or comma"))
	fs.BoolVar(&o.SkipBad, "skip-bad-rows", false, "leave out rows that cannot be read, and say how many")
}

func (o *Options) setColumn(value string) error {
	field, name, _ := strings.Cut(value, "=")
	if name == "" || !slices.Contains(fields, Field(field)) {
		return errors.New("want field=name, where field is time, date, tenant, input, output, model or priority")
	}
	if o.Columns == nil {
		o.Columns = map[Field]string{}
	}
	o.Columns[Field(field)] = name
	return nil
}

func choice[T any](target *T, values map[string]T, want string) func(string) error {
	return func(name string) error {
		value, ok := values[name]
		if !ok {
			return fmt.Errorf("want %s", want)
		}
		*target = value
		return nil
	}
}
