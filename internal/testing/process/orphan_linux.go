package process

import (
	"os/exec"
	"runtime"
	"syscall"
)

func dieWithParent(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}

// pinThread keeps the starting thread alive, because Pdeathsig takes the end of
// that thread for the death of the parent.
func pinThread() { runtime.LockOSThread() }
