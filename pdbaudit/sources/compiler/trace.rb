require 'pathname'
require 'set'
require_relative 'fact_reads'
require_relative 'unstored'

# Records which files and Hiera keys a compile uses, so that pdbaudit can tell what would change it.
#
# One process compiles many nodes, and may read a file for the first and remember it for the rest.
# So a read is noted in one of two places:
#
# - `@lasting`, the default, counts for this compile and every later one. A Ruby function's file is one.
# - `@own` counts for this compile alone. It takes the reads inside `Trace.tied`, which is put around
#   the places where Puppet asks anew in each compile: for manifests, templates, modules' files and Hiera.
#
# `Trace.kept` marks a part whose result Puppet remembers, and makes reads lasting even inside `tied`.
module Trace
  # Puppet loads each file in these once, and Ruby's `require` searches them unseen.
  PLUGINS = %w[lib functions types].freeze
  BY_KEY = { 'yaml_data' => :yaml, 'eyaml_lookup_key' => :yaml, 'json_data' => :json }.freeze
  INSTALLED = %r{\A#{Regexp.union([*$LOAD_PATH.map(&:to_s), *Gem.path, __dir__])}(/|\z)}.freeze
  PROBES = %r{/facter/(resolvers|facts|framework/(core|detector))/|/puppet/(provider|confine)\b}.freeze
  KERNEL = %r{\A/(proc|sys|dev)/}.freeze
  SYSTEM_PROGRAM = %r{\A/(usr/)?s?bin/[^/]+\z}.freeze
  MAY_NAME_A_FILE = %r{(?<![\w*])/|[~$`]|\.\./}.freeze

  # `paths` is by `Kind` (see trace.py), and `names` has the classes and defines that were looked for.
  # `everything` and `clock` are as in trace.py's Trace.
  Uses = Struct.new(:paths, :names, :everything, :clock) do
    def initialize
      super(Hash.new { |by_kind, kind| by_kind[kind] = Set.new }, Set.new, false, false)
    end
  end
  @lasting = Uses.new
  @own = Uses.new
  @keys = Set.new
  @unexplained_children = 0
  @module_folders = {}
  @manifests = Hash.new { |known, name| known[name] = manifests_for(name) }
  @spellings = Hash.new { |known, path| known[path] = spelling(path) }

  class << self
    attr_accessor :backend, :unexplained_children

    def start(environment)
      @own = Uses.new
      @keys = Set.new
      note_modules(environment) unless @plugins
    end

    def tell
      # A command that `generate` did not start may have read any file.
      @lasting.everything ||= @unexplained_children.positive?
      @unexplained_children = 0
      paths = Hash.new { |by_kind, kind| by_kind[kind] = Set.new }
      [@lasting, @own].each do |uses|
        uses.paths.each { |kind, more| paths[kind].merge(more) }
        uses.names.each { |name| paths[:file].merge(@manifests[name]) }
      end
      paths[:exists] -= paths[:file]
      Channel.say('used', paths: paths.transform_values(&:sort), keys: @keys.sort, facts: FactReads.paths,
                          everything: @lasting.everything || @own.everything,
                          clock: @own.clock || @lasting.clock || @lasting.everything || Chance.was_used)
    end

    # Puppet reads the clock to time and to log its work. The code's own reads go through Timestamp.
    def note_clock(caller_file)
      @own.clock ||= !Files::PUPPET_ITSELF.match?(caller_file) || caller_file.match?(%r{/(pops|functions)/})
    end

    # Runs a block whose reads Puppet repeats for each compile that needs them.
    def tied(is_tied = true)
      was_tied = @is_tied
      @is_tied = is_tied
      yield
    ensure
      @is_tied = was_tied
    end

    # Runs a block whose result Puppet keeps, such as the types of a class's parameters.
    def kept(&block)
      was_kept = @is_kept
      @is_kept = true
      tied(false, &block)
    ensure
      @is_kept = was_kept
    end

    def note(kind, path)
      path = path.to_path if path.respond_to?(:to_path)
      return if !path.is_a?(String) || path == @unnoted

      path = @spellings[path.start_with?('/') ? path : File.join(Dir.pwd, path)] or return
      uses = @is_tied && !@is_kept ? @own : @lasting
      return uses.clock ||= !about_this_machine? if KERNEL.match?(path)
      # This is Puppet as it reads the template or file that it has just found.
      return if !@is_tied && !@is_kept && @own.paths[:file].include?(path)

      uses.paths[kind] << path
    end

    def note_glob(pattern, base)
      pattern = pattern.respond_to?(:to_path) ? pattern.to_path : pattern.to_s
      fixed, varying = pattern.scrub.match(%r{\A([^*?\[\{\\]*/)?(.*)\z}m).captures
      return @lasting.everything = true if varying.include?('..') || (!fixed && varying.start_with?('{'))

      fixed = File.join(base.is_a?(Dir) ? base.path : base || '.', fixed.to_s) unless pattern.start_with?('/')
      return note(:exists, File.join(fixed, varying)) unless varying.match?(/[*?\[{\\]/)
      return note(:names, fixed) if varying.include?('/') && !varying.start_with?('*/')

      note(:list, fixed)
      return unless varying.start_with?('*/') && File.directory?(fixed)

      Dir.children(fixed).each { |child| note_glob(varying.delete_prefix('*/'), File.join(fixed, child)) }
    end

    def note_name(name)
      (@is_kept ? @lasting : @own).names << name
    end

    def note_key(key)
      @keys << key.to_s.scrub
    end

    # With Puppet's own Hiera backends, a compile depends only on the keys that it looked up in a
    # file. With any other backend it depends on the whole file.
    def note_data(path, reader, &block)
      name = File.basename(reader&.source_location&.first.to_s, '.rb')
      tied { note((BY_KEY[name] if backend == [name, path]) || :file, path) }
      unnoted(path.to_s, &block)
    end

    def unnoted(path)
      @unnoted = path
      yield path
    ensure
      @unnoted = nil
    end

    # Notes a call of generate(). A program such as /bin/date reads none of the code unless an
    # argument may be a path. Any other program may read all of it.
    def note_generate(program, *arguments)
      @unexplained_children -= 1
      is_blind = SYSTEM_PROGRAM.match?(program) && arguments.none? { |each| MAY_NAME_A_FILE.match?(each.to_s) }
      is_blind ? note(:file, program) : @own.everything = true
    end

    # Tells whether Facter or a provider is finding out what this machine is, as a type is loaded.
    def about_this_machine?
      files = caller_locations.map { |frame| frame.path.to_s }
      files.take_while { |file| INSTALLED.match?(file) || file.start_with?('<') }.any?(PROBES)
    end

    private

    def note_modules(environment)
      top = File.join(Puppet[:environmentpath], environment.name.to_s)
      @module_folders = environment.modules.to_h { |each| [each.name, each.path] }
      folders = [top, *@module_folders.values]
      plugins = folders.product(PLUGINS).map { |parts| File.join(parts) }
      @lasting.paths[:tree].merge(plugins)
      @lasting.paths[:file] << File.join(top, 'environment.conf')
      @linked = folders.drop(1).to_h { |folder| ["#{File.realpath(folder)}/", "#{folder}/"] }
      @linked_folder = /\A#{Regexp.union(@linked.keys)}/
      @plugins = %r{\A#{Regexp.union(plugins)}(/|\z)(?!.*\.\.)}
      @spellings.clear
    end

    # Returns a path as the module path leads to it, or nil if it need not be noted: plugins
    # are noted as whole folders, and Ruby's installed files count through Ruby's version.
    def spelling(path)
      path = path.dup.force_encoding('UTF-8')
      @lasting.everything ||= !path.valid_encoding?
      return if !path.valid_encoding? || path.include?("\0") || path == File::NULL

      path = path.sub(@linked_folder, @linked) if @plugins
      path.freeze unless @plugins&.match?(path) || INSTALLED.match?(path)
    end

    # Returns every file in which Puppet may look for a class or a define, whether it exists or not.
    def manifests_for(name)
      return @manifests[name.name] + [name.file && spelling(name.file)].compact if name.is_a?(Puppet::Resource::Type)

      first, *rest = name.to_s.downcase.delete_prefix('::').split('::')
      folder = @module_folders[first] or return []
      files = ['init', *rest.each_index.map { |last| rest[0..last].join('/') }]
      files.map { |file| spelling("#{folder}/manifests/#{file}.pp") }.compact
    end
  end

  # Calls the block with the arguments of each call to these methods, before the method itself.
  def self.before(owner, *names, &hook)
    wrap(owner, names) do |name|
      define_method(name) do |*arguments, &block|
        hook.call(*arguments)
        super(*arguments, &block)
      end
    end
  end

  # Runs each call to these methods inside `tied` or `kept`.
  def self.within(context, owner, *names)
    wrap(owner, names) do |name|
      define_method(name) { |*arguments, &block| Trace.public_send(context) { super(*arguments, &block) } }
    end
  end

  def self.wrap(owner, names, &definition)
    hooks = Module.new
    names.each do |name|
      next unless owner.method_defined?(name) || owner.private_method_defined?(name)

      hooks.module_exec(name, &definition)
      hooks.send(:ruby2_keywords, name)
    end
    owner.prepend(hooks)
  end

  # Whatever Ruby reads.
  [File, FileTest, Dir].map(&:singleton_class).each do |owner|
    before(owner, :exist?, :exists?, :file?, :directory?, :symlink?, :readable?, :realpath) { |path| note(:exists, path) }
  end
  [File, FileTest].map(&:singleton_class).each do |owner|
    before(owner, :size, :size?, :zero?, :empty?, :executable?, :stat, :lstat, :ftype, :mtime, :readlink) { |path| note(:file, path) }
  end
  before(IO.singleton_class, :read, :binread, :readlines, :foreach, :sysopen, :copy_stream) { |path| note(:file, path) }
  before(File, :initialize) { |path| note(:file, path) }
  before(Dir.singleton_class, :entries, :children, :each_child, :foreach, :open, :new, :empty?) { |path| note(:list, path) }
  before(Dir.singleton_class, :glob, :[]) do |*arguments|
    base = arguments.last[:base] if arguments.last.is_a?(Hash)
    arguments.flatten.grep_v(Hash).grep_v(Integer).each { |pattern| note_glob(pattern, base) }
  end
  TracePoint.trace(:script_compiled) do |event|
    kept { note(:file, event.instruction_sequence.path) } unless event.eval_script
  end

  # Classes and defines.
  within(:tied, Puppet::Parser::TypeLoader, :try_load_fqname)
  Puppet::Resource::TypeCollection.prepend(Module.new do
    %i[hostclass definition].each do |kind|
      define_method(kind) do |name|
        super(name).tap { |found| Trace.note_name(found || name) }
      end
    end
  end)
  Puppet::Resource::Type.prepend(Module.new do
    def evaluate_code(*)
      Trace.note_name(self)
      super
    end
  end)
  Puppet::Pops::Types::TypeParser.prepend(Module.new do
    def interpret_QualifiedReference(name, *)
      Trace.note_name(name.value)
      super
    end
  end)
  within(:kept, Puppet::Resource::TypeCollection, :import_ast)
  within(:kept, Puppet::Pops::Loader::ModuleLoaders::AbstractPathBasedModuleLoader, :instantiate)
  within(:kept, Puppet::Pops::Evaluator::Closure::Named, :create_callable_type, :create_params_struct, :create_return_type)
  %i[PTypeAliasType PObjectType PTypeSetType].each { |type| within(:kept, Puppet::Pops::Types.const_get(type), :resolve) }

  # Templates, and the files that the code reads or that a `source` names.
  Puppet::Parser::Files.singleton_class.prepend(Module.new do
    %i[find_file find_template].each do |name|
      define_method(name) do |reference, environment|
        Trace.tied do
          path = super(reference, environment)
          is_served_folder = path && !reference.start_with?('/') && FileTest.directory?(path)
          Trace.note(is_served_folder ? :tree : :file, path)
          path
        end
      end
    end
  end)
  within(:tied, Unstored.singleton_class, :served)

  # Hiera.
  lookup = Puppet::Pops::Lookup
  within(:tied, lookup::HieraConfig, :resolve_paths, :expand_globs, :expand_mapped_paths)
  [lookup::DataHashFunctionProvider, lookup::V3DataHashFunctionProvider,
   lookup::LookupKeyFunctionProvider, lookup::V3LookupKeyFunctionProvider].each do |provider|
    before(provider, :unchecked_key_lookup) { |key| note_key(key.root_key) }
  end
  lookup::FunctionProvider.prepend(Module.new do
    def options(*)
      super.tap { |options| Trace.backend = [function_name, options['path']] }
    end
  end)
  lookup::EnvironmentContext.prepend(Module.new do
    def cached_file_data(path, &reader)
      Trace.note_data(path, reader) { super }
    end
  end)

  # Commands. chance.rb counts the children that end.
  Puppet::Util::Execution.singleton_class.prepend(Module.new do
    def execute(command, *)
      is_generate = caller_locations(1, 1).first.path.end_with?('/puppet/parser/functions/generate.rb')
      Trace.note_generate(*command) if is_generate
      super
    end
  end)
end
