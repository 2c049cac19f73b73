module github.com/keelson/keelson

go 1.26.0
