//go:build !linux

package testserver

import "os/exec"

func endWithParent(*exec.Cmd) {}

func preparePostgres(*exec.Cmd, string) error { return nil }
