package rig

import (
	"fmt"
	"runtime"
	"strings"

	"github.com/shirou/gopsutil/v4/cpu"
	"github.com/shirou/gopsutil/v4/host"
)

// Machine describes where figures were taken. What the OS does not tell is empty.
type Machine struct {
	OS     string `json:"os"`
	Kernel string `json:"kernel"`
	Arch   string `json:"arch"`
	CPU    string `json:"cpu"`
	Cores  int    `json:"cores"`
	Go     string `json:"go"`
}

// ThisMachine describes this machine.
func ThisMachine() Machine {
	m := Machine{OS: runtime.GOOS, Arch: runtime.GOARCH, Cores: runtime.NumCPU(), Go: runtime.Version()}
	kernel, _ := host.KernelVersion()
	m.Kernel, _, _ = strings.Cut(kernel, "-")
	if cpus, err := cpu.Info(); err == nil && len(cpus) > 0 {
		m.CPU = cpus[0].ModelName
	}
	return m
}

func (m Machine) String() string {
	return strings.Join(strings.Fields(fmt.Sprintf("%s/%s %s, %d × %s, %s", m.OS, m.Arch, m.Kernel, m.Cores, m.CPU, m.Go)), " ")
}
