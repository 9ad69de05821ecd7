package drill

import (
	"bytes"
	"errors"
	"io"
	"os"
)

// overwrite changes a YAML file's text and nothing else. A new file renamed over
// it would lose its owner, its access lists, its links and any mount of it.
//
// The file holds a whole document between any two steps, in case this process is
// killed or the disk is full: only blank lines at its end come and go.
func overwrite(path string, text []byte) (err error) {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	blankLines := func(n int) []byte { return bytes.Repeat([]byte("\n"), max(n, 0)) }
	if _, err := file.Write(blankLines(len(text) - int(size))); err != nil {
		return errors.Join(err, file.Truncate(size))
	}
	if _, err := file.WriteAt(append(bytes.Clone(text), blankLines(int(size)-len(text))...), 0); err != nil {
		return err
	}
	return errors.Join(file.Truncate(int64(len(text))), file.Sync())
}
