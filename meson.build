project(
  'cudnn_fe', 'c', 'cython',
  version: '0.1.0',
  meson_version: '>=1.3',
  default_options: ['c_std=c11', 'buildtype=release'],
)

py = import('python').find_installation(pure: false)

extensions = {
  '': ['capi'],
  '_backend': ['descriptor', 'device', 'enums', 'library', 'nvrtc', 'process', 'settings'],
  '_cudnn': ['engines', 'lowering', 'whole'],
  '_graph': [
    'array_methods', 'attributes', 'builder', 'definition', 'eager', 'expansion', 'key', 'layout', 'node', 'registry',
    'storage', 'tensor',
  ],
  '_ops': [
    'block_scale', 'convolution', 'indexing', 'matmul', 'norm', 'pointwise', 'reduction', 'rng', 'rope', 'shape',
  ],
  '_ops/arrays': ['operators', 'view'],
  '_ops/attention': ['declarations', 'nodes', 'primitives'],
  '_runtime': [
    'arrays', 'captures', 'cupy_fields', 'dispatch', 'fills', 'keyed', 'launcher', 'loans', 'modules', 'overlaps',
    'producers', 'recording', 'replay', 'slots', 'step_graph', 'streams', 'timing', 'versions',
  ],
  'compat': ['_execution', '_handles'],
}

# Bounds stay checked, since no misuse from Python may crash the interpreter. Shared state relies on the GIL.
directives = ['language_level=3', 'binding=True', 'annotation_typing=False', 'freethreading_compatible=False']
if get_option('debug')
  directives += ['nonecheck=True', 'overflowcheck=True']
endif

dl = meson.get_compiler('c').find_library('dl', required: false)
foreach package, modules : extensions
  foreach module : modules
    py.extension_module(
      module,
      'cudnn_fe' / package / module + '.pyx',
      cython_args: ['-X', ','.join(directives), '-I', meson.project_source_root()],
      c_args: ['-D_GNU_SOURCE'],
      include_directories: 'include',
      dependencies: dl,
      install: true,
      subdir: 'cudnn_fe' / package,
    )
  endforeach
endforeach

# The Cython sources ship too: the disk cache takes its fingerprint from them.
install_subdir('cudnn_fe', install_dir: py.get_install_dir())
