//go:build linux

package main

// This file starts the servers that Debian packages: HAProxy, nginx and h2o. Each
// has one thread and no log, and keeps its connections for as long as a row lasts.

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"text/template"
	"time"

	"github.com/gyre/gyre/bench/internal/hello"
	"github.com/gyre/gyre/internal/tools/measure/child"
	"github.com/gyre/gyre/internal/tools/measure/rig"
	"github.com/gyre/gyre/internal/tools/measure/served"
)

// A daemon is a server that reads a configuration file, and prints nothing when it is ready.
type daemon struct {
	path     string   // where Debian puts it, which may not be on an ordinary user's PATH
	args     []string // the file's path follows these
	config   string   // a template of a [daemonSettings]
	programs []served.Program
}

type daemonSettings struct {
	served.Spec
	Name, Dir string
	Root      bool
}

// These are the files that [session.writeSite] writes.
const certFile, keyFile = "cert.pem", "key.pem"

func init() {
	haproxy := daemon{"/usr/sbin/haproxy", []string{"-db", "-f"}, haproxyConfig, []served.Program{served.Proxy, served.Gateway}}
	for name, d := range map[string]daemon{
		"haproxy":        haproxy,
		"haproxy-splice": haproxy,
		"nginx":          {"/usr/sbin/nginx", []string{"-e", "stderr", "-c"}, nginxConfig, []served.Program{served.HTTP, served.Gateway}},
		"h2o":            {"/usr/bin/h2o", []string{"-c"}, h2oConfig, []served.Program{served.HTTP}},
	} {
		launchers[name] = launcher{needs: []string{d.path}, start: func(ctx context.Context, s *session, spec served.Spec, place rig.Placement) (*rig.Rig, error) {
			return d.start(ctx, s, daemonSettings{spec, name, s.bin, os.Getuid() == 0}, place)
		}}
	}
}

const haproxyConfig = `global
	nbthread 1
	maxconn 1000
listen proxy
	bind {{.Addr}}
	timeout connect 10s
	timeout client 1h
	timeout server 1h
{{- if eq .Program "gateway"}}
	mode http
	http-reuse always
	option forwardfor
{{- end}}
{{- if eq .Name "haproxy-splice"}}
	option splice-request
	option splice-response
{{- end}}
	server backend {{.Backend}}
`

// As a server, nginx speaks only HTTP/2: it cannot have both versions on a cleartext port.
const nginxConfig = `daemon off;
master_process off;
pid {{.Dir}}/nginx.pid;
events { worker_connections 16384; }
http {
	access_log off;
	client_body_temp_path {{.Dir}}/nginx;
	proxy_temp_path {{.Dir}}/nginx;
	fastcgi_temp_path {{.Dir}}/nginx;
	uwsgi_temp_path {{.Dir}}/nginx;
	scgi_temp_path {{.Dir}}/nginx;
	keepalive_requests 1000000000;
	keepalive_timeout 1h;
{{- if eq .Program "gateway"}}
	upstream backend { server {{.Backend}}; keepalive 256; keepalive_requests 1000000000; keepalive_timeout 1h; }
	server {
		listen {{.Addr}};
		location / {
			proxy_pass http://backend;
			proxy_http_version 1.1;
			proxy_set_header Connection "";
			proxy_set_header X-Forwarded-For $remote_addr;
		}
	}
{{- else}}
	server {
		listen {{.Addr}} http2 backlog=4096{{if .Cert}} ssl;
		ssl_protocols TLSv1.3;
		ssl_certificate {{.Dir}}/cert.pem;
		ssl_certificate_key {{.Dir}}/key.pem{{end}};
		open_file_cache max=10;
		location = / { default_type text/plain; return 200 "Hello, World!"; }
		location = /big { root {{.Dir}}/site; }
	}
{{- end}}
}
`

const h2oConfig = `num-threads: 1
max-connections: 16384
http2-idle-timeout: 3600
{{if .Root}}user: root{{end}}
listen:
  host: 127.0.0.1
  port: {{port .Addr}}
{{- if .Cert}}
  ssl:
    certificate-file: {{.Dir}}/cert.pem
    key-file: {{.Dir}}/key.pem
    neverbleed: OFF
    ocsp-update-interval: 0
{{- end}}
hosts:
  default:
    paths:
      /:
        file.dir: {{.Dir}}/site
`

func (d daemon) start(ctx context.Context, s *session, settings daemonSettings, place rig.Placement) (*rig.Rig, error) {
	if !slices.Contains(d.programs, settings.Program) {
		return nil, settings.Unsupported()
	}
	addr, err := freeAddr() // They refuse port 0.
	if err != nil {
		return nil, err
	}
	settings.Addr = addr.String()
	var config bytes.Buffer
	port := func(addr string) uint16 { return netip.MustParseAddrPort(addr).Port() }
	err = template.Must(template.New("").Funcs(template.FuncMap{"port": port}).Parse(d.config)).Execute(&config, settings)
	file := settings.Name + ".conf"
	if err := errors.Join(err, s.writeSite(settings.Spec), s.writeFile(file, config.Bytes())); err != nil {
		return nil, err
	}
	process, err := child.Start(child.Command{Path: d.path, Args: slices.Concat(d.args, []string{s.path(file)}), CPUs: place.Server})
	if err != nil {
		return nil, err
	}
	if err := awaitListener(ctx, process, addr); err != nil {
		process.Kill()
		return nil, err
	}
	return rig.Around(process, addr, place), nil
}

// writeSite writes what a web server reads from files: its answers, and its certificate.
func (s *session) writeSite(spec served.Spec) error {
	return errors.Join(
		s.writeFile("site/index.txt", hello.Body), s.writeFile("site/big", hello.Big()),
		s.writeFile(certFile, spec.Cert), s.writeFile(keyFile, spec.Key),
	)
}

func freeAddr() (netip.AddrPort, error) {
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return netip.AddrPort{}, err
	}
	return netip.MustParseAddrPort(listener.Addr().String()), listener.Close()
}

// awaitListener is for a process that prints nothing when it is ready.
func awaitListener(ctx context.Context, process *child.Process, addr netip.AddrPort) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		conn, err := dial(ctx, addr)
		if err == nil {
			return conn.Close()
		}
		select {
		case <-time.After(5 * time.Millisecond):
		case <-process.Exited():
			output, _ := process.Output()
			return fmt.Errorf("it ended after printing %q", output)
		case <-ctx.Done():
			return err
		}
	}
}
