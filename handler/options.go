// This file owns the checking and applying of this package's options.

package handler

import (
	"errors"
	"fmt"
	"time"
)

func apply[T any, O ~func(*T) error](to *T, options []O) error {
	for _, option := range options {
		if option == nil {
			return errors.New("gyre: an option is nil")
		}
		if err := option(to); err != nil {
			return err
		}
	}
	return nil
}

func positive[N int | time.Duration](name string, value N) error {
	if value <= 0 {
		return fmt.Errorf("gyre: %s(%v): must be positive", name, value)
	}
	return nil
}
