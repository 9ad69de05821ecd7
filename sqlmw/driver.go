package sqlmw

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
)

// This file calls a driver as database/sql does: through the optional interfaces
// that it has, and else through the older ones.

func prepare(ctx context.Context, c driver.Conn, query string) (driver.Stmt, error) {
	if preparer, ok := c.(driver.ConnPrepareContext); ok {
		return preparer.PrepareContext(ctx, query)
	}
	return c.Prepare(query)
}

func beginTx(ctx context.Context, c driver.Conn, options driver.TxOptions) (driver.Tx, error) {
	if beginner, ok := c.(driver.ConnBeginTx); ok {
		return beginner.BeginTx(ctx, options)
	}
	if options != (driver.TxOptions{Isolation: driver.IsolationLevel(sql.LevelDefault)}) {
		return nil, errors.New("sql: the driver supports neither isolation levels nor read-only transactions")
	}
	return c.Begin() //nolint:staticcheck // It is all that this driver has.
}

// execDirect returns driver.ErrSkip if the statement must be prepared first.
func execDirect(ctx context.Context, c driver.Conn, query string, args []driver.NamedValue) (driver.Result, error) {
	switch execer := c.(type) {
	case driver.ExecerContext:
		return withArguments(c, nil, args, func(args []driver.NamedValue) (driver.Result, error) { return execer.ExecContext(ctx, query, args) })
	case driver.Execer: //nolint:staticcheck // It is all that this driver has.
		return withValues(ctx, c, nil, args, func(values []driver.Value) (driver.Result, error) { return execer.Exec(query, values) })
	}
	return nil, driver.ErrSkip
}

// queryDirect returns driver.ErrSkip if the query must be prepared first.
func queryDirect(ctx context.Context, c driver.Conn, query string, args []driver.NamedValue) (driver.Rows, error) {
	switch queryer := c.(type) {
	case driver.QueryerContext:
		return withArguments(c, nil, args, func(args []driver.NamedValue) (driver.Rows, error) { return queryer.QueryContext(ctx, query, args) })
	case driver.Queryer: //nolint:staticcheck // It is all that this driver has.
		return withValues(ctx, c, nil, args, func(values []driver.Value) (driver.Rows, error) { return queryer.Query(query, values) })
	}
	return nil, driver.ErrSkip
}

func execPrepared(ctx context.Context, c driver.Conn, s driver.Stmt, args []driver.NamedValue) (driver.Result, error) {
	if execer, ok := s.(driver.StmtExecContext); ok {
		return withArguments(c, s, args, func(args []driver.NamedValue) (driver.Result, error) { return execer.ExecContext(ctx, args) })
	}
	return withValues(ctx, c, s, args, s.Exec) //nolint:staticcheck // It is all that this driver has.
}

func queryPrepared(ctx context.Context, c driver.Conn, s driver.Stmt, args []driver.NamedValue) (driver.Rows, error) {
	if queryer, ok := s.(driver.StmtQueryContext); ok {
		return withArguments(c, s, args, func(args []driver.NamedValue) (driver.Rows, error) { return queryer.QueryContext(ctx, args) })
	}
	return withValues(ctx, c, s, args, s.Query) //nolint:staticcheck // It is all that this driver has.
}

// anyCount is the NumInput of a statement that does not know its own.
const anyCount = -1

// withArguments converts args as the driver wants, and calls f. s may be nil.
func withArguments[A any](c driver.Conn, s driver.Stmt, args []driver.NamedValue, f func([]driver.NamedValue) (A, error)) (none A, _ error) {
	wanted := anyCount
	if s != nil {
		wanted = s.NumInput()
	}
	// A retry needs args as they came.
	converted := make([]driver.NamedValue, 0, len(args))
	for _, arg := range args {
		at := len(converted)
		converted = append(converted, driver.NamedValue{Name: arg.Name, Ordinal: at + 1, Value: arg.Value})
		switch err := convert(c, s, wanted, &converted[at]); {
		case errors.Is(err, driver.ErrRemoveArgument):
			converted = converted[:at]
		case err != nil && arg.Name != "":
			return none, fmt.Errorf("sql: converting argument with name %q type: %w", arg.Name, err)
		case err != nil:
			return none, fmt.Errorf("sql: converting argument $%d type: %w", at+1, err)
		}
	}
	if wanted != anyCount && len(converted) != wanted {
		return none, fmt.Errorf("sql: expected %d arguments, got %d", wanted, len(converted))
	}
	return f(converted)
}

// convert asks in the order that package driver lays down: the statement's checker
// or else the connection's, the statement's column converter, and the default.
func convert(c driver.Conn, s driver.Stmt, wanted int, arg *driver.NamedValue) (err error) {
	checker, ok := s.(driver.NamedValueChecker)
	if !ok {
		checker, ok = c.(driver.NamedValueChecker)
	}
	if ok {
		if err := checker.CheckNamedValue(arg); !errors.Is(err, driver.ErrSkip) {
			return err
		}
	}
	columns, ok := s.(driver.ColumnConverter) //nolint:staticcheck // Drivers still have it.
	if !ok || wanted != anyCount && arg.Ordinal > wanted {
		arg.Value, err = driver.DefaultParameterConverter.ConvertValue(arg.Value)
		return err
	}
	if _, ok := arg.Value.(driver.Valuer); ok {
		arg.Value, err = driver.DefaultParameterConverter.ConvertValue(arg.Value)
	}
	if err == nil {
		arg.Value, err = columns.ColumnConverter(arg.Ordinal - 1).ConvertValue(arg.Value)
	}
	return err
}

// withValues is withArguments for a method that takes no context and no names.
func withValues[A any](ctx context.Context, c driver.Conn, s driver.Stmt, args []driver.NamedValue, f func([]driver.Value) (A, error)) (A, error) {
	return withArguments(c, s, args, func(args []driver.NamedValue) (none A, _ error) {
		values := make([]driver.Value, len(args))
		for i, arg := range args {
			if arg.Name != "" {
				return none, errors.New("sql: the driver does not support named parameters")
			}
			values[i] = arg.Value
		}
		if err := ctx.Err(); err != nil {
			return none, err
		}
		return f(values)
	})
}

func numberedValues(values []driver.Value) []driver.NamedValue {
	args := make([]driver.NamedValue, len(values))
	for i, value := range values {
		args[i] = driver.NamedValue{Ordinal: i + 1, Value: value}
	}
	return args
}
