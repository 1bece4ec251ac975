require 'set'

# Records which facts a compile reads, as paths such as ['memory', 'system', 'total'].
#
# To read a variable is to read all that it holds, and for $facts that is every fact. A read of a
# hash is narrowed only where it is certain that the code takes one key from it and drops the rest.
# For $facts['os']['family'], the variable is first noted as [], and each access then narrows that
# same read: to ['os'], and to ['os', 'family']. The "reader" is the expression that holds the read so far.
module FactReads
  Read = Struct.new(:path, :value)
  EVERY_FACT = [].freeze
  EVERY_NAME = ['*'].freeze
  KEY = /\s*['"][\w.:-]+['"]\s*/.freeze
  # In Ruby: ['os']['family'] or .dig('os', 'family')
  KEYS = /\.dig\(#{KEY}(?:,#{KEY})*\)|(?:\[#{KEY}\])*/.freeze
  REFLECTION = /instance_variable_get|eval\b|\b(binding|self)\b/.freeze
  # These files only fetch a variable for their caller, which is the code that reads it.
  PASSES_IT_ON = %r{/puppet/parser/scope\.rb\z|/hiera/scope\.rb\z|\A<internal:|\A#{Regexp.escape(__FILE__)}\z}.freeze
  @reads = []
  @paths = Set.new
  @in_templates = Hash.new { |known, text| known[text] = paths_in_template(text) }
  @in_ruby = Hash.new { |known, place| known[place] = paths_in_ruby(*place) }

  # Extends the two tables of top-scope variables.
  module Watched
    def [](name)
      super.tap { |value| FactReads.note(name, value) }
    end

    def include?(name)
      FactReads.note(name, nil) unless name == 'facts'
      super
    end

    def each
      FactReads.note_all unless FactReads.is_binding_template
      super
    end
  end

  class << self
    attr_accessor :is_binding_template

    def start(compiler)
      @reads = []
      @paths = Set.new
      @by_reader = {}.compare_by_identity
      @reader = @is_binding_template = nil
      variables = compiler.topscope.instance_variable_get(:@symtable).instance_variable_get(:@symbols)
      [variables, compiler.qualified_variables].each { |table| table.extend(Watched) }
      %i[facts parameters].each do |name|
        compiler.node.define_singleton_method(name) { super().tap { FactReads.note_all } }
      end
    end

    def paths
      all = @paths + @reads.map(&:path)
      all.include?(EVERY_FACT) ? [EVERY_FACT] : all.sort
    end

    def note_all
      @paths << EVERY_FACT
    end

    def note(name, value)
      return if name.include?('::')
      return @paths << [name] unless value.is_a?(Hash)
      return if @reader == :repeat
      return @reads << (@by_reader[@reader] = Read.new(path_of(name), value)) if @reader

      frame = caller_locations(1, 40).find { |each| !PASSES_IT_ON.match?(each.path) }
      @paths.merge(@in_ruby[[name, frame&.path.to_s, frame&.lineno]])
    end

    def note_template(text)
      @paths.merge(@in_templates[text])
    end

    # Runs a block, and keeps the hash that it reads under `reader`, so that it can be narrowed.
    def read_by(reader)
      outer = @reader
      @reader = reader
      yield
    ensure
      @reader = outer
    end

    # Narrows the read of an expression whose `value` is used only to take these keys from it.
    def narrow(reader, value, keys)
      read = @by_reader&.delete(reader)
      descend(read, keys) if read && read.value.equal?(value)
    end

    # Narrows a read by a dotted path, as in 'facts.os.family'. Given a function's `result`, it does
    # so only if the path leads to that very value.
    def narrow_dotted(reader, dotted, *result)
      read = @by_reader&.delete(reader) or return
      name, *keys = keys_in(dotted.delete_prefix('::'))
      return unless read.path == path_of(name)

      narrowed = descend(read.dup, keys)
      read.path = narrowed.path if result.empty? || narrowed.value.equal?(result.first)
    end

    def pass_on(reader, read)
      @by_reader[reader] = read if read
    end

    # Returns the first keys of a dotted path: those that mean the same to every function.
    def keys_in(dotted)
      dotted.split('.').take_while { |key| key.match?(/\A[A-Za-z_][\w-]*\z/) }
    end

    private

    def path_of(name)
      name == 'facts' ? EVERY_FACT : [name]
    end

    def descend(read, keys)
      keys.each do |key|
        break unless read.value.is_a?(Hash) && key.is_a?(String) && key.valid_encoding?

        read.path += [key]
        read.value = read.value[key]
      end
      read
    end

    # An ERB template has each variable as an instance variable.
    def paths_in_template(text)
      code = text.scrub.scan(/<%.*?(?:(?<!%)%>|\z)/m).join
      return [EVERY_FACT] if REFLECTION.match?(code)

      paths = code.scan(/@(\w+)(#{KEYS})/o).map { |name, keys| path_of(name) + quoted_in(keys) }
      code.include?('instance_variable') ? [EVERY_NAME, *paths] : paths
    end

    # Returns what Ruby code reads of a variable. If the calling line names it, as in scope['facts']['os'],
    # that is every such mention in the file. If not, it is the whole variable.
    def paths_in_ruby(name, file, line)
      text = Trace.tied { File.file?(file) ? File.read(file, encoding: 'UTF-8').scrub : '' }
      named = /['"](?:::)?#{Regexp.escape(name)}['"]/
      return [path_of(name)] unless line && named.match?(text.lines[line - 1])

      text.scan(/#{named}(?:[\])](#{KEYS}))?/).map { |(keys)| path_of(name) + quoted_in(keys) }
    end

    def quoted_in(keys)
      keys.to_s.scan(/['"](.+?)['"]/).flatten
    end
  end

  Puppet::Parser::Compiler.prepend(Module.new do
    def set_node_parameters
      super.tap { FactReads.start(self) }
    end
  end)

  Puppet::Pops::Evaluator::EvaluatorImpl.prepend(Module.new do
    def eval_VariableExpression(expression, scope)
      FactReads.read_by(expression) { super }
    end

    def call_function(name, arguments, call, scope, &block)
      first, second = arguments
      if %w[dig get].include?(name) && call.is_a?(Puppet::Pops::Model::CallExpression)
        is_method = call.is_a?(Puppet::Pops::Model::CallMethodExpression)
        keys = name == 'dig' ? arguments.drop(1) : FactReads.keys_in(second.to_s)
        FactReads.narrow(is_method ? call.functor_expr.left_expr : call.arguments.first, first, keys)
      end
      return super unless %w[getvar fact].include?(name) && first.is_a?(String) && !block

      FactReads.read_by(call) { super }.tap do |result|
        # fact() is stdlib's, and a site may have another.
        name == 'fact' ? FactReads.narrow_dotted(call, "facts.#{first}", result) : FactReads.narrow_dotted(call, first)
      end
    end
  end)

  Puppet::Pops::Evaluator::AccessOperator.prepend(Module.new do
    def access(value, scope, *keys)
      if value.is_a?(Hash) && keys.size == 1 && keys.first.is_a?(String)
        FactReads.pass_on(semantic, FactReads.narrow(semantic.left_expr, value, keys))
      end
      super
    end
  end)

  # Hiera's %{facts.os.family}. Before Ruby 3, a module that is already included cannot be prepended to.
  Puppet::Pops::Lookup::Interpolation.module_eval do
    alias_method :untraced_interpolate_method, :interpolate_method
    def interpolate_method(kind)
      method = untraced_interpolate_method(kind)
      return method unless kind == :scope

      lambda do |dotted, *rest|
        reader = Object.new
        FactReads.read_by(reader) { method.call(dotted, *rest) }.tap { FactReads.narrow_dotted(reader, dotted) }
      end
    end
  end

  # Before each lookup, Hiera reads once more what its hierarchy has interpolated.
  Puppet::Pops::Lookup::HieraConfig.prepend(Module.new do
    def scope_interpolations_stable?(*)
      FactReads.read_by(:repeat) { super }
    end
  end)

  Puppet::Parser::TemplateWrapper.prepend(Module.new do
    def result(text = nil)
      FactReads.note_template(text || File.read(file, encoding: 'UTF-8'))
      super
    end

    # The first of the two steps that Puppet times is to make the instance variables.
    def benchmark(_level, message)
      FactReads.is_binding_template = message.start_with?('Bound template variables')
      super
    ensure
      FactReads.is_binding_template = false
    end
  end)
end
