// This keeps the captured trees out of the module's archive. Go refuses their
// names, such as sys/dev/block/254:0, and could then not fetch the module at all.
module testdata
