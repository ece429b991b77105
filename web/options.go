// This file owns the options of ListenAndServe.

package web

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/gyre/gyre/codec/http1"
	"github.com/gyre/gyre/core"
	"github.com/gyre/gyre/handler"
)

// An Option configures [ListenAndServe].
type Option func(*settings) error

type settings struct {
	group        *core.Group
	limits       []http1.Option
	config       *tls.Config
	certificates []tls.Certificate
	drainTimeout time.Duration
	listening    func(net.Addr)
}

// newSettings applies every option even if one fails, so that a given group is always known.
func newSettings(options []Option) (s *settings, err error) {
	s = &settings{drainTimeout: 30 * time.Second}
	for _, option := range options {
		if option == nil {
			err = errors.Join(err, errors.New("web: an option is nil"))
		} else {
			err = errors.Join(err, option(s))
		}
	}
	return s, err
}

// WithCertificate serves HTTPS with the certificate chain and key in two PEM files. Given
// several times, it lets each client have the certificate that fits it.
func WithCertificate(certFile, keyFile string) Option {
	return func(s *settings) error {
		certificate, err := tls.LoadX509KeyPair(certFile, keyFile)
		if err != nil {
			return fmt.Errorf("web: WithCertificate(%q, %q): %w", certFile, keyFile, err)
		}
		s.certificates = append(s.certificates, certificate)
		return nil
	}
}

// WithTLS serves HTTPS with a copy of config. Both versions of HTTP are offered, unless its
// NextProtos lists one of them.
func WithTLS(config *tls.Config) Option {
	return func(s *settings) error {
		s.config = config
		if config == nil {
			return errors.New("web: WithTLS: the configuration is nil")
		}
		return nil
	}
}

// WithLimits gives the server its options, which are those of http2.NewServer, such as
// [http1.WithMaxBody]. To change a limit for one route, its handler calls
// [http1.Request.Configure] or nethttp.Configure.
func WithLimits(options ...http1.Option) Option {
	return func(s *settings) error {
		s.limits = append(s.limits, options...)
		return nil
	}
}

// WithDrainTimeout limits the drain. The default is 30 s, and zero or less is no limit.
func WithDrainTimeout(timeout time.Duration) Option {
	return func(s *settings) error {
		s.drainTimeout = timeout
		return nil
	}
}

// WithGroup serves on group, such as the one that a proxy's client uses, in place of a new
// one with the default transport. ListenAndServe shuts it down, also if it fails to listen.
func WithGroup(group *core.Group) Option {
	return func(s *settings) error {
		s.group = group
		if group == nil {
			return errors.New("web: WithGroup: the group is nil")
		}
		return nil
	}
}

// WithListening has ListenAndServe call report once clients can connect. The address holds
// the port that was chosen for port 0.
func WithListening(report func(addr net.Addr)) Option {
	return func(s *settings) error {
		s.listening = report
		return nil
	}
}

// newTLS returns nil for cleartext.
func (s *settings) newTLS() (*handler.TLS, error) {
	if s.config == nil && s.certificates == nil {
		return nil, nil
	}
	config := &tls.Config{}
	if s.config != nil {
		config = s.config.Clone()
	}
	config.Certificates = slices.Concat(config.Certificates, s.certificates)
	if len(config.Certificates) == 0 && config.GetCertificate == nil && config.GetConfigForClient == nil {
		return nil, errors.New("web: WithTLS: the configuration has no certificate")
	}
	if !slices.Contains(config.NextProtos, "h2") && !slices.Contains(config.NextProtos, "http/1.1") {
		config.NextProtos = slices.Concat([]string{"h2", "http/1.1"}, config.NextProtos)
	}
	return handler.NewTLS(config)
}
