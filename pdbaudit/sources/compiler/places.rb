# Tells pdbaudit where in the code each collector and each query stands.
module Places
  # A class, a define's instance or a node block that is being evaluated.
  Container = Struct.new(:resource, :code, :outer_calls, :undefined)
  NOT_THE_SITES = %r{\A(?!/)|\A#{Regexp.union(Files::LIBRARIES, __dir__)}/}.freeze
  @containers = []
  @functions = Hash.new { |by_file, file| by_file[file] = [] } # the lines of each Puppet function
  @texts = Hash.new { |by_file, file| by_file[file] = File.read(file, encoding: 'UTF-8').scrub.lines }

  class << self
    attr_accessor :containers_begun

    def evaluate(resource, code)
      self.containers_begun += 1
      @containers.push(Container.new(resource, code, calls.size, []))
      yield
    ensure
      @containers.pop
    end

    def note_function(definition)
      last_line = definition.locator.line_for_offset(definition.offset + definition.length)
      @functions[definition.file] << (definition.line..last_line)
    end

    def note_undefined(name, line)
      @containers.last&.undefined&.push([name, line])
    end

    def tell_collector(type, condition, expression, scope)
      undefined = @containers.last&.undefined.to_a.uniq
      tell('collector', [type, condition], scope.resource, [expression.file, expression.line], undefined: undefined)
    end

    # A query's place is the innermost line of a manifest that is not inside a function.
    def tell_query(query)
      container = @containers.last or return
      inside = calls[0, calls.size - container.outer_calls]
      wrappers = inside.take_while { |file, line| in_function_or_template?(file, line) }
      place = inside[wrappers.size] || [container.code.file, container.code.line]
      wrappers = (ruby_calls + wrappers).select { |file, _| file.start_with?('/') }
      tell('query', query, container.resource, place, wrappers: wrappers.uniq)
    end

    private

    def tell(via, asks, resource, (file, line), **more)
      title = resource.title.to_s
      code = File.file?(file.to_s) ? @texts[file][line.to_i - 1].to_s.strip : ''
      Channel.say('question', via: via, asks: JSON.generate(asks, max_nesting: false), code: code,
                              container: [resource.type, title], place: [file.to_s, line.to_i], **more)
    end

    # The file and line of each function call in progress, innermost first.
    def calls
      Puppet::Pops::PuppetStack.stacktrace.map { |file, line| [file.to_s, line.to_i] }
    end

    # The same for the Ruby functions and ERB templates that the innermost container has called.
    def ruby_calls
      frames = caller_locations.take_while { |frame| frame.base_label != 'evaluate_code' }
      frames = frames.reject { |frame| NOT_THE_SITES.match?(frame.path) }
      frames.uniq(&:path).map { |frame| [frame.path, frame.lineno] }
    end

    def in_function_or_template?(file, line)
      !file.end_with?('.pp') || @functions[file].any? { |lines| lines.cover?(line) }
    end
  end

  Puppet::Resource::Type.prepend(Module.new do
    def evaluate_code(resource)
      Places.evaluate(resource, self) { super }
    end
  end)

  Puppet::Pops::Loader::PuppetFunctionInstantiator.singleton_class.prepend(Module.new do
    def create_function_class(definition)
      Places.note_function(definition)
      super
    end
  end)

  Puppet::Pops::Evaluator::CollectorTransformer.prepend(Module.new do
    def transform(expression, scope)
      super.tap do |collector|
        next unless expression.query.is_a?(Puppet::Pops::Model::ExportedQuery)

        type, condition = %i[@type @equery].map { |name| collector.instance_variable_get(name) }
        Places.tell_collector(type, condition, expression, scope)
      end
    end
  end)

  Puppet::Pops::Evaluator::EvaluatorImpl.prepend(Module.new do
    def optionally_fail(issue, expression, options = {}, *)
      Places.note_undefined(options[:name], expression.line) if issue == Puppet::Pops::Issues::UNKNOWN_VARIABLE
      super
    end
  end)
end
