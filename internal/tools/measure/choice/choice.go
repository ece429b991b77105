// Package choice parses flag values as people type them. Each function returns a
// parser for [flag.FlagSet.Func].
package choice

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

func fields(text string) []string {
	return strings.FieldsFunc(strings.ToLower(text), func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
}

// Into parses a list of known names, in any case, or "all".
func Into(list *[]string, known []string) func(string) error {
	return func(text string) error {
		names := fields(strings.ReplaceAll(text, "_", "-"))
		if slices.Equal(names, []string{"all"}) {
			names = known
		}
		if len(names) == 0 {
			return fmt.Errorf("choose from %s", strings.Join(known, ", "))
		}
		for _, name := range names {
			if !slices.Contains(known, name) {
				return fmt.Errorf("there is no %q here; choose from %s", name, strings.Join(known, ", "))
			}
		}
		*list = names
		return nil
	}
}

// OneInto parses one of the known names.
func OneInto(name *string, known []string) func(string) error {
	return func(text string) error {
		var names []string
		if err := Into(&names, known)(text); err != nil {
			return err
		}
		if len(names) > 1 {
			return fmt.Errorf("choose one of %s", strings.Join(known, ", "))
		}
		*name = names[0]
		return nil
	}
}

// MaxCount is the largest count.
const MaxCount = 10_000_000

// thousands matches the separator in 10,000. No count starts with 0, so it cannot be a list's comma.
var thousands = regexp.MustCompile(`(\d),(0\d\d)\b`)

// CountsInto parses a list of positive whole numbers, such as "1, 100, 2.5k, 10,000".
func CountsInto(list *[]int) func(string) error {
	return func(text string) error {
		for thousands.MatchString(text) {
			text = thousands.ReplaceAllString(text, "$1$2")
		}
		var counts []int
		for _, field := range fields(text) {
			number := strings.NewReplacer("_", "", "k", "e3", "m", "e6").Replace(field)
			n, err := strconv.ParseFloat(number, 64)
			if err != nil || n != math.Trunc(n) || n < 1 || n > MaxCount {
				return fmt.Errorf("%q is not a whole number from 1 to 10M, such as 100 or 10k", field)
			}
			counts = append(counts, int(n))
		}
		if counts == nil {
			return fmt.Errorf("%q holds no number, such as 100 or 10k", text)
		}
		*list = counts
		return nil
	}
}

// CountInto parses one positive whole number, such as "10k" or "2,500".
func CountInto(count *int) func(string) error {
	return func(text string) error {
		var counts []int
		if err := CountsInto(&counts)(grouped.ReplaceAllString(text, "$1")); err != nil {
			return err
		}
		if len(counts) > 1 {
			return fmt.Errorf("%q is more than one number", text)
		}
		*count = counts[0]
		return nil
	}
}

// grouped matches a comma before three digits, which in a single number can only separate thousands.
var grouped = regexp.MustCompile(`,(\d{3})\b`)
