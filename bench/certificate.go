//go:build linux

package main

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"time"

	"github.com/gyre/gyre/internal/tools/measure/served"
)

// specOf returns the spec of a program, with a fresh self-signed certificate if it is to be secure.
func specOf(program served.Program, secure bool) (served.Spec, error) {
	spec := served.Spec{Program: program}
	if !secure {
		return spec, nil
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return spec, err
	}
	template := &x509.Certificate{DNSNames: []string{"localhost"}, NotAfter: time.Now().AddDate(1, 0, 0)}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return spec, err
	}
	private, err := x509.MarshalPKCS8PrivateKey(key)
	spec.Cert = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert})
	spec.Key = pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})
	return spec, err
}
