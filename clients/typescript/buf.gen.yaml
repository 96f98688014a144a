version: v2
clean: true
plugins:
  - local: protoc-gen-ts_proto
    out: src/generated
    strategy: all
    # int64 metadata stays exact only as a bigint.
    opt: [outputServices=grpc-js, esModuleInterop=true, forceLong=bigint, exportCommonSymbols=false]
