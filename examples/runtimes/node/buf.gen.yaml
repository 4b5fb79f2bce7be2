version: v2
plugins:
  - local: protoc-gen-es
    out: gen
    opt: [target=js+dts, import_extension=js]
